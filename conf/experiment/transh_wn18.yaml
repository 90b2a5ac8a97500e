# @package _global_
defaults:
  - _wn18
  - override /model: transh
  - override /loss: margin
model: {constraint: ball, dropout: 0.0, l2: 0.0, reciprocal: false}
loss: {margin: 4.0}
negatives: {count: 16, shared_by: 64}
optimizer: {lr: 0.1, lr_decay: 0.95}
trainer: {max_epochs: 30}
about:
  system: TransH
  published: TransH
  metric: test/hits@10
  recipe: tuned
  minutes: 0.5
