general:
  model: {reciprocal: true, dropout: 0.1, l2: 0.01}
  negatives: {name: uniform, count: 128, mask_known: false}
  optimizer: {name: adagrad, lr: 0.2, matrix_lr_scale: 0.3}
