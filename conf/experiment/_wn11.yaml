# @package _global_
# TransE's settings for WN11, with few epochs.
defaults:
  - _classification
  - override /entities: text
  - override /loss: logistic
  - override /negatives: uniform
  - override /optimizer: adam
  - override /data: wn11
model: {reciprocal: false, dropout: 0.0, init_scale: 0.3, l2: 0.0, n3: 0.0}
entities: {words: true, length: 1.0}
negatives: {count: 64}
optimizer: {lr: 0.005}
trainer: {max_epochs: 10, patience: 3}
about:
  pretrained: all-MiniLM-L6-v2
  minutes: 1
