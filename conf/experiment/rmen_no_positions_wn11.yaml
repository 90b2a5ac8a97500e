# @package _global_
defaults:
  - _classification
  - override /data: wn11
  - override /model: rmen
model: {positions: false}
about:
  system: R-MeN, small, no positions
  published: R-MeN, no positions
  metric: val/accuracy
  pretrained: all-MiniLM-L6-v2
  minutes: 2.8
