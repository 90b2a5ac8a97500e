# @package _global_
defaults:
  - _wn18
  - override /model: se
about:
  system: SE
  published: SE
  metric: test/hits@10
  minutes: 0.8
