# @package _global_
defaults:
  - _wn11
  - override /model: transh
about:
  system: TransH
  published: TransH, Bernoulli negatives
  minutes: 0.2
