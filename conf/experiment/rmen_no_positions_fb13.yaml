# @package _global_
defaults:
  - _classification
  - override /data: fb13
  - override /model: rmen
model: {positions: false}
about:
  system: R-MeN, small, no positions
  published: R-MeN, no positions
  metric: val/accuracy
  pretrained: nothing
  minutes: 4.1
