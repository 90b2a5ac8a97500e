# @package _global_
defaults:
  - override /model: itere
  - override /data: wn18-sparse
  - override /rules: none
  - override /inject: none
tasks: [link]
about:
  system: ANALOGY, at the same budget
  published: ANALOGY
  recipe: general
  minutes: 1
  pretrained: nothing
