# @package _global_
defaults:
  - override /model: hybrid
  - override /data: fb122
about:
  system: Hybrid
  published: Probabilistic case-based reasoning, the best found
  recipe: general
  minutes: 12
  pretrained: nothing
