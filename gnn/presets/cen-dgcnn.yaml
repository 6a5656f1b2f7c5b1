# The settings stated by Zhou et al., Sci Rep 13:16966 (2023). See docs/cen-dgcnn.md.
presets:
  cen-dgcnn-paper: &paper
    features:
      wide: none
      deep: {type: column, name: features}
    model: &model {type: cen-dgcnn, layers: 64, hidden: 64, encoding: directed3, norm: ds, lambda: 0.5, dropout: 0.2, hidden_dropout: 0, edge_channels: 0}
    train: &train {epochs: 10000, patience: 150, stop_on: loss, consistency: 0, lr: 0.005, weight_decay: 0.0005, layer_weight_decay: 0.0005}
  cen-dgcnn-paper-link:
    <<: *paper
    task: link
    train: {<<: *train, stop_on: score}
  cen-dgcnn-paper-large:
    <<: *paper
    model: {<<: *model, layers: 5}
    train: {<<: *train, epochs: 200, patience: 10}
