# @package _global_
defaults:
  - override /model: hybrid
  - override /data: umls
about:
  system: Hybrid
  published: MoKGR, the best found
  recipe: general
  minutes: 1.3
  pretrained: nothing
