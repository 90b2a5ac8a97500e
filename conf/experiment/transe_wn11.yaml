# @package _global_
defaults:
  - _classification
  - override /data: wn11
  - override /model: transe
about:
  system: TransE
  published: TransE, tuned
  pretrained: all-MiniLM-L6-v2
  minutes: 0.5
