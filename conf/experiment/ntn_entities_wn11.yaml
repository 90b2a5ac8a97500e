# @package _global_
defaults:
  - _classification
  - override /data: wn11
  - override /model: ntn
  - override /entities: free
model: {dropout: 0.3, init_scale: 0.3}
optimizer: {lr: 0.005}
trainer: {max_epochs: 15, patience: 3}
about:
  system: NTN, entity vectors
  published: NTN, with entity vectors
  pretrained: nothing
  minutes: 0.1
