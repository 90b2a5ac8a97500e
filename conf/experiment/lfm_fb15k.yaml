# @package _global_
defaults:
  - _fb15k
  - override /model: lfm
about:
  system: LFM
  published: LFM
  metric: test/hits@10
  minutes: 0.8
