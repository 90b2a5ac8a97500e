# @package _global_
defaults:
  - override /model: frequency
  - override /data: search17
about:
  system: Frequency baseline
  protocol: lists
  recipe: general
  pretrained: nothing
  minutes: 0.1
