# @package _global_
defaults:
  - _classification
  - override /data: fb13
  - override /model: rmen
about:
  system: R-MeN, small
  published: R-MeN
  pretrained: nothing
  minutes: 4.9
