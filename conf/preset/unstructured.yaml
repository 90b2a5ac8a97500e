general:
  model: {dropout: 0.1, l2: 0.01}
  optimizer: {name: adagrad, lr: 0.2}
