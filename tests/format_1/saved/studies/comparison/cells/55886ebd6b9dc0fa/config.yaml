graphs:
  nature:
    nodes: /project/nodes.csv
    edges: /project/edges.csv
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
    weight: false
    type: false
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
  type: mlp
  hidden: 4
  dropout: null
  input_dropout: null
  drop_edge: 0.0
  gamma: 0.0
  wide_in_deep: true
  similar_nodes: null
  class_prior: null
  class_embeddings: null
  transfer: 0.0
  batch_norm: true
  batch_norm_affine: false
  intersect_memory: true
  layers: 2
  hidden_norm: false
task:
  type: node
train:
  seeds:
  - 0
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
output: /project/comparison
cluster: null
