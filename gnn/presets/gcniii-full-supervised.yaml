# Table 8 of "Wide & Deep Learning for Node Classification", as its authors' code runs it (see docs/gcniii.md).
shared:
  split: &splits [split_0, split_1, split_2, split_3, split_4, split_5, split_6, split_7, split_8, split_9]
  citation: &citation
    split: *splits
    features:
      wide: &scaled {type: column, name: features, normalize: l1}
      deep: *scaled
  web: &web
    split: *splits
    features:
      wide: &unscaled {type: column, name: features, normalize: none}
      deep: *unscaled
  gcniii: &gcniii {type: gcniii, hidden: 64, batch_norm_affine: true}
  gcnii: &gcnii {type: gcnii, hidden: 64, dropout: 0.5}
  train: &train {epochs: 1500, patience: 100, stop_on: loss, scale_features: false, consistency: 0, lr: 0.01}

presets:
  gcniii-full-cora:
    <<: *citation
    model: {<<: *gcniii, layers: 8, alpha: 0.2, gamma: 0.02, dropout: 0.5, identity_mapping: false}
    train: {<<: *train, weight_decay: 0.0001, layer_weight_decay: 0.0001}
  gcniii-full-citeseer:
    <<: *citation
    model: {<<: *gcniii, layers: 8, hidden: 128, alpha: 0.5, gamma: 0.02, dropout: 0.5, identity_mapping: false}
    train: {<<: *train, weight_decay: 0.000005, layer_weight_decay: 0.000005}
  gcniii-full-pubmed:
    <<: *citation
    model: {<<: *gcniii, layers: 32, alpha: 0.1, lambda: 0.5, gamma: 0.02, dropout: 0.6}
    train: {<<: *train, weight_decay: 0.000005, layer_weight_decay: 0.000005}
  gcniii-full-chameleon:
    <<: *web
    model: {<<: *gcniii, layers: 2, gamma: 0.05, dropout: 0, initial_residual: false, identity_mapping: false}
    train: {<<: *train, weight_decay: 0.0005, layer_weight_decay: 0.0005}
  gcniii-full-cornell:
    <<: *web
    model: {<<: *gcniii, layers: 2, alpha: 0.8, lambda: 1, gamma: 0.02, dropout: 0.5}
    train: {<<: *train, weight_decay: 0.001, layer_weight_decay: 0.001}
  gcniii-full-texas:
    <<: *web
    model: {<<: *gcniii, layers: 2, alpha: 0.5, lambda: 1.5, gamma: 0.05, dropout: 0.5}
    train: {<<: *train, weight_decay: 0.0001, layer_weight_decay: 0.0001}
  gcniii-full-wisconsin:
    <<: *web
    model: {<<: *gcniii, layers: 3, alpha: 0.6, lambda: 1, gamma: 0.1, dropout: 0.8}
    train: {<<: *train, weight_decay: 0.0005, layer_weight_decay: 0.0005}

  gcnii-full-cora:
    <<: *citation
    model: {<<: *gcnii, layers: 64, alpha: 0.2, lambda: 0.5}
    train: {<<: *train, weight_decay: 0.0001, layer_weight_decay: 0.0001}
  gcnii-full-citeseer:
    <<: *citation
    model: {<<: *gcnii, layers: 64, alpha: 0.5, lambda: 0.5}
    train: {<<: *train, weight_decay: 0.000005, layer_weight_decay: 0.000005}
  gcnii-full-pubmed:
    <<: *citation
    model: {<<: *gcnii, layers: 64, alpha: 0.1, lambda: 0.5}
    train: {<<: *train, weight_decay: 0.000005, layer_weight_decay: 0.000005}
  gcnii-full-chameleon:
    <<: *web
    model: {<<: *gcnii, layers: 8, alpha: 0.2, lambda: 1.5}
    train: {<<: *train, weight_decay: 0.0005, layer_weight_decay: 0.0005}
  gcnii-full-cornell:
    <<: *web
    model: {<<: *gcnii, layers: 16, alpha: 0.5, lambda: 1}
    train: {<<: *train, weight_decay: 0.001, layer_weight_decay: 0.001}
  gcnii-full-texas:
    <<: *web
    model: {<<: *gcnii, layers: 32, alpha: 0.5, lambda: 1.5}
    train: {<<: *train, weight_decay: 0.0001, layer_weight_decay: 0.0001}
  gcnii-full-wisconsin:
    <<: *web
    model: {<<: *gcnii, layers: 16, alpha: 0.5, lambda: 1}
    train: {<<: *train, weight_decay: 0.0005, layer_weight_decay: 0.0005}
