# @package _global_
defaults:
  - _classification
  - override /data: wn11
  - override /model: ntn
about:
  system: NTN, pretrained start
  published: NTN, with pretrained words
  pretrained: all-MiniLM-L6-v2
  minutes: 0.4
