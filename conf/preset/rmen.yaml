general:
  pretrain: transe
  model: {form: paper, reciprocal: true, dropout: 0.1}
  negatives: {name: uniform, count: 16}
  optimizer: {name: adam, lr: 0.003}
  trainer: {max_epochs: 30, patience: 5}
fb13:
  model: {reciprocal: false, dropout: 0.4, filters: 64}
  entities: {name: words}
  loss: {name: logistic}
  negatives: {name: typed, count: 8, side: tail, untyped_share: 0.25}
  optimizer: {name: adam, lr: 0.002, lr_decay: 0.8}
  trainer: {max_epochs: 8}
wn11:
  model: {reciprocal: false, dropout: 0.2, filters: 64, head_size: 64}
  entities: {name: text, words: true, length: 1.0}
  loss: {name: logistic}
  negatives: {name: uniform, count: 8}
  # The randomly initialized network needs a higher learning rate than the pretrained embeddings.
  optimizer: {name: adam, lr: 0.0001, matrix_lr_scale: 30.0, lr_decay: 0.85}
  trainer: {max_epochs: 10}
