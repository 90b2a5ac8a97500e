# @package _global_
defaults:
  - _wn11
  - override /model: transr
about:
  system: TransR
  published: TransR, Bernoulli negatives
  minutes: 0.2
