# @package _global_
defaults:
  - _fb13
  - override /model: transh
about:
  system: TransH
  published: TransH, Bernoulli negatives
  minutes: 0.2
