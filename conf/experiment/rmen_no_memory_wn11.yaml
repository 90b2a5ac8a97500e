# @package _global_
defaults:
  - _classification
  - override /data: wn11
  - override /model: rmen
model: {memory: false}
about:
  system: R-MeN, small, no memory
  published: R-MeN, no memory
  metric: val/accuracy
  pretrained: all-MiniLM-L6-v2
  minutes: 1.6
