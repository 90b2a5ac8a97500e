# @package _global_
defaults:
  - _fb15k
  - override /model: distmult
about:
  system: DistMult
  published: DistMult, original
  minutes: 0.3
