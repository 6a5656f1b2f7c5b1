# Table 7 of "Wide & Deep Learning for Node Classification", as its authors' code runs it (see docs/gcniii.md).
shared:
  features: &features
    wide: &words {type: column, name: features, normalize: l1}
    deep: *words
  train: &train {epochs: 1500, patience: 100, stop_on: loss, scale_features: false, consistency: 0, lr: 0.01, weight_decay: 0.0005, layer_weight_decay: 0.01}

presets:
  gcniii-cora:
    features: *features
    model: {type: gcniii, layers: 64, hidden: 64, alpha: 0.1, lambda: 0.5, gamma: 0.02, dropout: 0.6}
    train: *train
  gcniii-citeseer:
    features: *features
    model: {type: gcniii, layers: 16, hidden: 256, alpha: 0.1, lambda: 0.6, gamma: 0.01, dropout: 0.5}
    train: *train
  gcniii-pubmed:
    features: *features
    model: {type: gcniii, layers: 16, hidden: 256, alpha: 0.1, lambda: 0.4, gamma: 0.02, dropout: 0.5}
    train: {<<: *train, layer_weight_decay: 0.0005}

  gcnii-cora:
    features: *features
    model: {type: gcnii, layers: 64, hidden: 64, alpha: 0.1, lambda: 0.5, dropout: 0.6}
    train: *train
  gcnii-citeseer:
    features: *features
    model: {type: gcnii, layers: 32, hidden: 256, alpha: 0.1, lambda: 0.6, dropout: 0.7}
    train: *train
  gcnii-pubmed:
    features: *features
    model: {type: gcnii, layers: 16, hidden: 256, alpha: 0.1, lambda: 0.4, dropout: 0.5}
    train: {<<: *train, layer_weight_decay: 0.0005}

  appnp-cora: &appnp
    features: *features
    model: {type: appnp, layers: 8, hidden: 64, alpha: 0.1, dropout: 0.5}
    train: *train
  appnp-citeseer: *appnp
  appnp-pubmed: *appnp

  gcn-cora:
    features: *features
    model: {type: gcn, layers: 3, hidden: 512, dropout: 0.7}
    train: {<<: *train, lr: 0.001}
  gcn-citeseer:
    features: *features
    model: {type: gcn, layers: 2, hidden: 512, dropout: 0.5}
    train: {<<: *train, lr: 0.001}
  gcn-pubmed:
    features: *features
    model: {type: gcn, layers: 2, hidden: 256, dropout: 0.7}
    train: {<<: *train, lr: 0.005}

  gat-cora:
    features: *features
    model: {type: gat, layers: 3, hidden: 512, dropout: 0.2}
    train: {<<: *train, lr: 0.001}
  gat-citeseer:
    features: *features
    model: {type: gat, layers: 3, hidden: 256, dropout: 0.5}
    train: {<<: *train, lr: 0.001}
  gat-pubmed:
    features: *features
    model: {type: gat, layers: 2, hidden: 512, dropout: 0.5}
    train: *train
