# @package _global_
defaults:
  - _classification
  - override /data: fb13
  - override /model: transe
about:
  system: TransE
  published: TransE, tuned
  pretrained: nothing
  minutes: 0.6
