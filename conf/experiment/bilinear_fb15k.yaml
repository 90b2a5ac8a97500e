# @package _global_
defaults:
  - _fb15k
  - override /model: bilinear
about:
  system: Bilinear model
  published: Bilinear model
  minutes: 0.7
