# @package _global_
defaults:
  - _ranking
  - override /data: wn18
trainer: {max_epochs: 12}
about:
  minutes: 1
