# @package _global_
defaults:
  - _classification
  - override /data: fb13
  - override /model: frequency
about:
  system: Frequency baseline
  recipe: general
  pretrained: nothing
  minutes: 0.1
