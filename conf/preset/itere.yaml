general:
  model: {dim: 200, n3: 0.05, init_scale: 0.1}
  inject: {name: iterative, at_prediction: true}
  optimizer: {name: adagrad, lr: 0.2, lr_decay: 0.9}
  negatives: {name: uniform, count: 512, shared_by: 512, side: both}
  trainer: {max_epochs: 20}
