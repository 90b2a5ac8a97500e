general:
  model: {reciprocal: true, dropout: 0.1, n3: 0.03, init_scale: 0.1}
  optimizer: {name: adagrad, lr: 0.2}
# On these two, a high learning rate with decay replaces 100 epochs, and allowing training facts
# as negatives reduces overfitting.
wn18rr:
  model: {dim: 300, dropout: 0.0, n3: 0.1}
  loss: {name: softmax, margin: 2.3}
  negatives: {name: uniform, count: 4096, shared_by: 512, side: both, mask_known: false}
  optimizer: {name: adagrad, lr: 0.5, lr_decay: 0.88}
  trainer: {max_epochs: 20}
fb15k-237:
  model: {dim: 400, dropout: 0.0, n3: 0.05, relation_loss: 0.3}
  loss: {name: softmax, margin: 1.3}
  negatives: {name: uniform, count: 4096, shared_by: 512, side: both, mask_known: false}
  optimizer: {name: adagrad, lr: 0.4, lr_decay: 0.7}
  trainer: {max_epochs: 9}
  evaluation: {sample: 5000}
