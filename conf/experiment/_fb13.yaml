# @package _global_
# TransE's settings for FB13, with few epochs.
defaults:
  - _classification
  - override /entities: words
  - override /loss: logistic
  - override /negatives: typed
  - override /optimizer: adagrad
  - override /data: fb13
model: {reciprocal: false, dropout: 0.1, init_scale: 0.3, l2: 0.0, n3: 0.0}
negatives: {count: 32, side: tail, untyped_share: 0.25}
optimizer: {lr: 0.05}
trainer: {max_epochs: 8, patience: 3}
about:
  pretrained: nothing
  minutes: 1
