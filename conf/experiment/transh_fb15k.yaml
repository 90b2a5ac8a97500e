# @package _global_
defaults:
  - _fb15k
  - override /model: transh
  - override /loss: self_adversarial
model: {constraint: ball, dropout: 0.0, l2: 0.0, reciprocal: false}
loss: {margin: 6.0}
negatives: {count: 32, shared_by: 64}
optimizer: {lr: 0.05, lr_decay: 0.9}
trainer: {max_epochs: 12}
about:
  system: TransH
  published: TransH
  metric: test/hits@10
  recipe: tuned
  minutes: 0.8
