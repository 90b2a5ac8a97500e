# @package _global_
defaults:
  - override /model: distmult
  - override /data: search17
about:
  system: DistMult, no vectors
  protocol: lists
  recipe: general
  pretrained: nothing
  minutes: 0.1
