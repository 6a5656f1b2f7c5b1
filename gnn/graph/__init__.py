"""The input of a network: edge indexing, edge weights and normalisation, features, and subgraph extraction."""
