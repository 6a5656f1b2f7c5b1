graphs:
  graph:
    nodes: null
    edges: null
    path: null
    dataset: null
    encoding: utf-8
    sheet: null
    id: id
    source: source
    target: target
    neighbours: null
    nearest: null
    unknown_nodes: error
    weight: weight
    type: type
    parts: null
    label: topic
    labels_on: nodes
    unlabelled: []
    list_separator: null
    split:
      seed: 0
      repeats: 1
      train: 0.6
      val: 0.2
      test: 0.2
    classes: {}
    holdout: false
    text: 'title: {title}'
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
  edge: none
model:
  type: gcniii
  hidden: 4
  dropout: 0.2
  input_dropout: 0.0
  drop_edge: 0.0
  gamma: 0.02
  wide_in_deep: false
  similar_nodes: 0
  class_prior: false
  class_embeddings: false
  transfer: 0.0
  batch_norm: true
  batch_norm_affine: false
  intersect_memory: true
  layers: 2
  initial_residual: true
  alpha: 0.1
  identity_mapping: true
  lambda: 0.5
  embedding_activation: true
  layer_activation: true
  skip: false
task:
  type: link
  val: 0.05
  test: 0.1
  splits: 1
  seed: 0
  hits: 100
train:
  seeds:
  - 0
  epochs: 20
  patience: 100
  least_gain: 0.0
  stop_on: score
  class_weights: none
  consistency: 0.0
  lr: 0.01
  weight_decay: 0.0
  layer_weight_decay: 0.0
  scale_features: true
  batch_nodes: all
  final_batch_nodes: null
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
