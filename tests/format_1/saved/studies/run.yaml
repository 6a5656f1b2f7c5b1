graphs: {nature: {nodes: nodes.csv, edges: edges.csv, label: topic}}
features: {wide: tfidf, deep: tfidf}
model: {type: gcniii, layers: 2, hidden: 4}
train: {epochs: 10, kernels: torch}
