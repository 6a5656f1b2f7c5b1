# Copy the demo's nodes.csv and edges.csv here, then: nodelore train run.yaml
graphs:
  scipy:
    nodes: nodes.csv
    edges: edges.csv
    label: subpackage
features:
  deep: {type: "topics:Topics", topics: 128}
