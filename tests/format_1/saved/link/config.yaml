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
  type: cen-dgcnn
  hidden: 4
  dropout: 0.2
  input_dropout: 0.2
  drop_edge: 0.0
  gamma: 0.0
  wide_in_deep: false
  similar_nodes: 0
  class_prior: false
  class_embeddings: false
  transfer: 0.0
  batch_norm: true
  batch_norm_affine: false
  intersect_memory: true
  layers: 2
  encoding: directed3
  framework: cen
  norm: mixed
  attention: true
  lambda: 0.5
  hidden_dropout: 0.2
  edge_channels: 2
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
  stop_on: score
  class_weights: none
  consistency: 0.0
  lr: 0.01
  weight_decay: 0.0
  layer_weight_decay: 0.0
  scale_features: true
  device: auto
  kernels: torch
preset: null
start_from: null
allow: []
cache: null
output: .
