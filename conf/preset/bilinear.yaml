general:
  model: {reciprocal: true, dropout: 0.1, l2: 0.01}
  negatives: {name: uniform, count: 128, mask_known: false}
  optimizer: {name: adagrad, lr: 0.2, matrix_lr_scale: 0.3}

fb13:
  model: {reciprocal: false, dropout: 0.5, init_scale: 0.3, l2: 0.0}
  entities: {name: text, words: true, length: 0.5}
  loss: {name: logistic}
  negatives: {name: typed, count: 32, side: tail, untyped_share: 0.25}
  optimizer: {name: adagrad, lr: 0.05, matrix_lr_scale: 1.0}
  trainer: {max_epochs: 40, patience: 8}

wn11:
  model: {reciprocal: false, dropout: 0.3, init_scale: 0.3, l2: 0.0}
  entities: {name: text, words: true, length: 1.0}
  loss: {name: logistic}
  negatives: {name: uniform, count: 64, mask_known: true}
  optimizer: {name: adam, lr: 0.003}
  trainer: {max_epochs: 40, patience: 6}
