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
  type: imlinear
  hidden: 64
  dropout: 0.6
  input_dropout: 0.0
  drop_edge: 0.0
  gamma: 0.0
  wide_in_deep: false
  similar_nodes: 0
  class_prior: false
  class_embeddings: false
  transfer: 0.0
  batch_norm: false
  batch_norm_affine: false
  intersect_memory: true
task:
  type: node
train:
  seeds:
  - 0
  epochs: 20
  patience: 100
  least_gain: 0.0
  stop_on: loss
  class_weights: none
  consistency: 0.0
  lr: 0.01
  weight_decay: 0.001
  layer_weight_decay: 0.01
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
