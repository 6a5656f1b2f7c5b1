# Table 9 of "Wide & Deep Learning for Node Classification", as its authors' code runs it (see docs/gcniii.md).
presets:
  gcniii-ppi: &ppi
    features:
      wide: &column {type: column, name: features, normalize: none}
      deep: *column
    model: {type: gcniii, layers: 9, hidden: 2048, alpha: 0.5, lambda: 1, gamma: 0.02, dropout: 0.2, skip: true}
    train: {epochs: 10000, patience: 2000, stop_on: score, scale_features: false, consistency: 0, lr: 0.001, weight_decay: 0, layer_weight_decay: 0}
  gcnii-ppi:
    <<: *ppi
    model: {type: gcnii, layers: 9, hidden: 2048, alpha: 0.5, lambda: 1, dropout: 0.2, skip: true}
