# @package _global_
defaults:
  - override /model: itere
  - override /data: fb15k-237-sparse
tasks: [link]
about:
  system: IterE, with axioms at prediction
  published: IterE, without axioms at prediction
  recipe: general
  minutes: 3
  pretrained: nothing
