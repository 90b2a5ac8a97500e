# @package _global_
defaults:
  - override /model: rmen
  - override /data: search17
about:
  system: R-MeN, no vectors
  protocol: lists
  recipe: general
  pretrained: nothing
  minutes: 0.8
