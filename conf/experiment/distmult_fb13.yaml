# @package _global_
defaults:
  - _fb13
  - override /model: distmult
model: {dropout: 0.5}
about:
  system: DistMult
  published: DistMult
  minutes: 0.2
