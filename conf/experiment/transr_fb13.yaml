# @package _global_
defaults:
  - _fb13
  - override /model: transr
about:
  system: TransR
  published: TransR, Bernoulli negatives
  minutes: 1.5
