# @package _global_
defaults:
  - _fb13
  - override /model: lfm
model: {dropout: 0.5}
about:
  system: LFM
  published: LFM
  minutes: 0.4
