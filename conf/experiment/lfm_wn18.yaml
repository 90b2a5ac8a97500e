# @package _global_
defaults:
  - _wn18
  - override /model: lfm
about:
  system: LFM
  published: LFM
  metric: test/hits@10
  minutes: 0.3
