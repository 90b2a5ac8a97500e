# @package _global_
defaults:
  - _classification
  - override /data: fb13
  - override /model: rmen
model: {memory: false}
about:
  system: R-MeN, small, no memory
  published: R-MeN, no memory
  metric: val/accuracy
  pretrained: nothing
  minutes: 2.7
