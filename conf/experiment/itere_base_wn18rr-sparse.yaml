# @package _global_
defaults:
  - override /model: itere
  - override /data: wn18rr-sparse
  - override /rules: none
  - override /inject: none
tasks: [link]
about:
  system: ANALOGY, at the same budget
  recipe: general
  minutes: 0.9
  pretrained: nothing
