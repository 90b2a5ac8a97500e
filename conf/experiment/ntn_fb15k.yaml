# @package _global_
defaults:
  - _fb15k
  - override /model: ntn
model: {dim: 50, dropout: 0.0, l2: 0.05}
negatives: {shared_by: 512, mask_known: false}
about:
  system: NTN
  published: NTN
  recipe: tuned
  minutes: 0.7
