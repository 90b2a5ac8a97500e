general:
  model: {reciprocal: true, dropout: 0.1, n3: 0.02}
  negatives: {name: uniform, count: 128}
  optimizer: {name: adagrad, lr: 0.2, matrix_lr_scale: 0.01}
