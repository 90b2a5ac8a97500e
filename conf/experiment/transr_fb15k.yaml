# @package _global_
defaults:
  - _fb15k
  - override /model: transr
  - override /loss: self_adversarial
model: {constraint: ball, dropout: 0.0, l2: 0.0, reciprocal: false}
loss: {margin: 6.0}
negatives: {count: 32, shared_by: 64}
optimizer: {lr: 0.1, lr_decay: 0.88, matrix_lr_scale: 0.1}
trainer: {max_epochs: 18}
about:
  system: TransR
  published: TransR
  metric: test/hits@10
  recipe: tuned
  minutes: 2.5
