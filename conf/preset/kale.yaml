# The paper's loss is loss=margin loss.margin=3.6: a truth-value margin of 0.12, times 3 sqrt(dim).
general:
  inject: {name: joint, weight: 3.0}
  negatives: {name: uniform, count: 128, side: both}
  optimizer: {name: adagrad, lr: 0.1, lr_decay: 0.88}
  trainer: {max_epochs: 15}
