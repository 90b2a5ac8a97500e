# @package _global_
defaults:
  - override /model: hybrid
  - override /data: family
about:
  system: Hybrid
  published: MoKGR, the best found
  recipe: general
  minutes: 5.1
  pretrained: nothing
