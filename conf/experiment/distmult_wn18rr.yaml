# @package _global_
defaults:
  - override /model: distmult
  - override /data: wn18rr
about:
  system: DistMult
  published: DistMult
  protocol: ranking
  recipe: tuned
  pretrained: nothing
  minutes: 5
