# @package _global_
defaults:
  - override /model: hybrid
  - override /data: wn18rr
about:
  system: Hybrid
  published: MoKGR, the best found
  recipe: general
  minutes: 11
  pretrained: nothing
  cause: The reference is a graph neural network trained on a GPU, not a system that this row reproduces.
