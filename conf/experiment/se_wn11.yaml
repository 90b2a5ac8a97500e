# @package _global_
defaults:
  - _classification
  - override /data: wn11
  - override /model: se
about:
  system: Distance model
  published: Distance model, with pretrained words
  pretrained: all-MiniLM-L6-v2
  minutes: 0.5
