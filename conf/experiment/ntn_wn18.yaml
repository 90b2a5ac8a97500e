# @package _global_
defaults:
  - _wn18
  - override /model: ntn
model: {dropout: 0.0, l2: 0.1}
negatives: {count: 512, shared_by: 512, mask_known: false}
trainer: {max_epochs: 8}
about:
  system: NTN
  published: NTN
  recipe: tuned
  minutes: 1
