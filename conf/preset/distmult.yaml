general:
  model: {reciprocal: true, dropout: 0.1, n3: 0.03, init_scale: 0.1}
  optimizer: {name: adagrad, lr: 0.2}
wn18rr:
  model: {dim: 400, dropout: 0.0, n3: 0.1}
  loss: {name: softmax, margin: 2.3}
  negatives: {name: uniform, count: 4096, shared_by: 512, side: both, mask_known: false}
  optimizer: {name: adagrad, lr: 0.5, lr_decay: 0.88}
  trainer: {max_epochs: 20}
