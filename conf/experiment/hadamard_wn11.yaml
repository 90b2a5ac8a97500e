# @package _global_
defaults:
  - _classification
  - override /data: wn11
  - override /model: hadamard
about:
  system: Hadamard model
  pretrained: all-MiniLM-L6-v2
  minutes: 0.2
