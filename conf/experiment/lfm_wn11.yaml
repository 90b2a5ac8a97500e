# @package _global_
defaults:
  - _wn11
  - override /model: lfm
model: {dropout: 0.3}
about:
  system: LFM
  published: LFM
  minutes: 0.2
