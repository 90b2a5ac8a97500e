# @package _global_
defaults:
  - _wn11
  - override /model: distmult
model: {dropout: 0.3}
about:
  system: DistMult
  published: DistMult
  minutes: 0.1
