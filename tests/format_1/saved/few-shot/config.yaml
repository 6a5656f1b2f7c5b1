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
      shots: 2
      val: null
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
    type: sentence
    model: sentence-transformers/all-MiniLM-L6-v2
    revision: 1110a243fdf4706b3f48f1d95db1a4f5529b4d41
    prompt: null
    pooling: null
    max_tokens: null
    long_texts: truncate
    precision: auto
    batch_tokens: null
    trust_remote_code: false
  edge: none
model:
  type: gcniii
  hidden: 4
  dropout: 0.6
  input_dropout: 0.6
  drop_edge: 0.0
  gamma: auto
  wide_in_deep: true
  similar_nodes: 0
  class_prior: true
  class_embeddings: false
  transfer: 0.0
  batch_norm: true
  batch_norm_affine: false
  intersect_memory: true
  layers: 2
  initial_residual: true
  alpha: 0.15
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
  epochs: 20
  patience: 100
  least_gain: 0.0
  stop_on: loss
  class_weights: none
  consistency: 1.0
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
