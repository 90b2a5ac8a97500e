# @package _global_
defaults:
  - _classification
  - override /data: wn11
  - override /model: slm
about:
  system: SLM
  published: SLM, with pretrained words
  pretrained: all-MiniLM-L6-v2
  minutes: 0.6
