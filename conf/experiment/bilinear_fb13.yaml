# @package _global_
defaults:
  - _classification
  - override /data: fb13
  - override /model: bilinear
about:
  system: Bilinear model
  published: Bilinear model, with pretrained words
  pretrained: all-MiniLM-L6-v2
  minutes: 0.5
