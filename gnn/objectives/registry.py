"""The objectives, by name."""

from nodelore.gnn.objectives.base import Objective
from nodelore.gnn.objectives.binary import BinaryObjective, ImbalancedBinaryObjective
from nodelore.gnn.objectives.link_ranking import LinkRankingObjective
from nodelore.gnn.objectives.multiclass import MulticlassObjective
from nodelore.gnn.objectives.multilabel import MultilabelObjective
from nodelore.gnn.objectives.multitask import MultitaskObjective
from nodelore.gnn.objectives.regression import RegressionObjective

OBJECTIVES: dict[str, type[Objective]] = {
    MulticlassObjective.name: MulticlassObjective,
    MultilabelObjective.name: MultilabelObjective,
    MultitaskObjective.name: MultitaskObjective,
    BinaryObjective.name: BinaryObjective,
    ImbalancedBinaryObjective.name: ImbalancedBinaryObjective,
    RegressionObjective.name: RegressionObjective,
    LinkRankingObjective.name: LinkRankingObjective,
}
