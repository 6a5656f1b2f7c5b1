graphs:
  nature:
    nodes: /project/nodes.csv
    edges: /project/edges.csv
    path: null
    dataset: null
    encoding: utf-8
    sheet: null
    id: null
    source: null
    target: null
    neighbours: null
    nearest: null
    unknown_nodes: error
    weight: weight
    type: type
    parts: null
    label: topic
    labels_on: null
    unlabelled: []
    list_separator: null
    split: null
    classes: {}
    holdout: false
    text: null
    edge_text: null
    max_neighbours: 5
    not_leaks: []
features:
  wide:
    type: tfidf
    unit: word
    ngrams:
    - 1
    - 1
    stop_words: []
    min_df: 2
    max_features: 50000
    sublinear_tf: true
  deep:
    type: tfidf
    unit: word
    ngrams:
    - 1
    - 1
    stop_words: []
    min_df: 2
    max_features: 50000
    sublinear_tf: true
  edge: auto
model:
  type: gcniii
  hidden: 4
  dropout: null
  input_dropout: null
  drop_edge: 0.0
  gamma: auto
  wide_in_deep: null
  similar_nodes: null
  class_prior: null
  class_embeddings: null
  transfer: 0.0
  batch_norm: true
  batch_norm_affine: false
  intersect_memory: true
  layers: 2
  initial_residual: true
  alpha: null
  identity_mapping: true
  lambda: 0.5
  embedding_activation: true
  layer_activation: true
  skip: false
task:
  type: node
train:
  seeds:
  - 0
  - 1
  - 2
  epochs: 10
  patience: auto
  least_gain: null
  stop_on: null
  class_weights: none
  consistency: null
  lr: 0.01
  weight_decay: null
  layer_weight_decay: null
  scale_features: true
  batch_nodes: auto
  final_batch_nodes: auto
  memory: null
  device: auto
  kernels: torch
  cuda_graphs: false
  precision: float32
  deterministic: true
preset: null
start_from: null
allow: []
cache: null
output: .
cluster: null
