"""The sections that show a recommender's list metrics and some of its lists."""

from typing import Any

from nodelore.runs.report.graph import ReportGraph
from nodelore.runs.report.sections.base import ReportData, Section

_TEXT_LENGTH = 100
_METRIC_ROWS = {
    "NDCG@10": ("ndcg@10", "popularity_ndcg@10"),
    "Recall@10": ("recall@10", "popularity_recall@10"),
    "Recall@50": ("recall@50", "popularity_recall@50"),
    "MRR@50": ("mrr@50", "popularity_mrr@50"),
    "NDCG@10 of sources with at most 3 links": ("cold_source_ndcg@10", "cold_source_popularity_ndcg@10"),
    "Recall@50 among targets without links": ("cold_target_recall@50", "cold_target_random_recall@50"),
}
"""The names in metrics.json of the model's score and of the baseline's, by row title."""


def measure_list_metrics(graph: ReportGraph) -> ReportData:
    """Select the list metrics of the evaluated split, each with its baseline."""
    others = graph.result.metrics["graphs"][graph.name]["others"]
    means = {name: score["mean"] for name, scores in others.items() if (score := scores[graph.eval_role])}
    rows = [
        {"name": title, "score": means[name], "baseline": means[baseline_name]}
        for title, (name, baseline_name) in _METRIC_ROWS.items()
        if baseline_name in means
    ]
    return {"list_metrics": rows} if rows else {}


def measure_example_lists(graph: ReportGraph) -> ReportData:
    """Describe the nodes of the lists that the task explained during evaluation."""

    def describe_nodes(nodes: list[int]) -> list[dict[str, Any]]:
        return [graph.describe_node(node, _TEXT_LENGTH) for node in nodes]

    lists = [
        {
            "source": describe_nodes([example.source]),
            "latest": describe_nodes(example.latest),
            "targets": [
                {"node": node, "reason": reason, "hit": hit}
                for node, reason, hit in zip(
                    describe_nodes(example.targets), example.reasons, example.hits, strict=True
                )
            ],
        }
        for example in graph.result.predictor.task.report_entries.get(graph.name, {}).get("example_lists", [])
    ]
    return {"example_lists": lists} if lists else {}


LIST_METRICS = Section(
    id="lists",
    title="Ranked lists",
    note="How high the held-out links rank among all targets, beside a list of the most popular targets.",
    key="list_metrics",
    graph_measures={"linked": measure_list_metrics},
    requires_labels=True,
    template="""
<div class="scroll"><table>
  <tr><th>On {{ data.role | role }} links</th><th class="n">Model</th><th class="n">Popularity</th></tr>
  {% for row in data.list_metrics %}
  <tr><td>{{ row.name }}</td><td class="n">{{ row.score | percent }}</td>
    <td class="n">{{ row.baseline | percent }}</td></tr>
  {% endfor %}
</table></div>
<p class="caption">Targets without links are equally popular, so their baseline is a random order.</p>""",
)

EXAMPLE_LISTS = Section(
    id="examples",
    title="Example recommendations",
    note="Randomly chosen sources. The reason is the group of inputs that raised the score most.",
    key="example_lists",
    graph_measures={"linked": measure_example_lists},
    full_width=True,
    template="""
<div class="scroll"><table>
  <tr><th>Source</th><th>Recommended</th><th>Reason</th></tr>
  {% for example in data.example_lists %}
  {% for target in example.targets %}
  <tr>
    {% if loop.first %}
    <td class="text" rowspan="{{ loop.length }}">{{ macros.render_nodes(example.source) }}
      {% if example.latest %}<p class="caption">Already linked to</p>{% endif %}
      {{ macros.render_nodes(example.latest) }}
    </td>
    {% endif %}
    <td class="text">{{ macros.render_nodes([target.node]) }}</td>
    <td>{{ target.reason }}{% if target.hit %} <span class="tag c2">held-out link</span>{% endif %}</td>
  </tr>
  {% endfor %}
  {% endfor %}
</table></div>""",
)
