general:
  model: {constraint: ball}
  rules: {name: typed}
  inject: {name: algebraic}
  loss: {name: margin, margin: 4.0}
  negatives: {name: uniform, count: 16, side: both}
  optimizer: {name: adagrad, lr: 0.1, lr_decay: 0.95}
  trainer: {max_epochs: 40}
