"""The tasks, by the `type` of their config."""

from nodelore.gnn.tasks.base import Task
from nodelore.gnn.tasks.edge import EdgeTask
from nodelore.gnn.tasks.graph import GraphTask
from nodelore.gnn.tasks.link_recommendation import RecommendationTask
from nodelore.gnn.tasks.node import NodeTask

TASKS: dict[str, type[Task]] = {"node": NodeTask, "link": RecommendationTask, "edge": EdgeTask, "graph": GraphTask}
