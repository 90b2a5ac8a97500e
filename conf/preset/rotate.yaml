general:
  model: {reciprocal: true}
  negatives: {name: uniform, count: 64}
  optimizer: {name: adagrad, lr: 0.2}
