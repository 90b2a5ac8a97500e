# @package _global_
defaults:
  - _classification
  - override /data: fb13
  - override /model: ntn
  - override /entities: free
trainer: {max_epochs: 15, patience: 3}
about:
  system: NTN, entity vectors
  published: NTN, with entity vectors
  pretrained: nothing
  minutes: 1.1
