# @package _global_
defaults:
  - override /model: hybrid
  - override /data: fb15k-237
about:
  system: Hybrid
  published: MoKGR, the best found
  recipe: general
  minutes: 20
  pretrained: nothing
