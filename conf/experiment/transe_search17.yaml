# @package _global_
defaults:
  - override /model: transe
  - override /data: search17
about:
  system: TransE, no vectors
  protocol: lists
  recipe: general
  pretrained: nothing
  minutes: 0.1
