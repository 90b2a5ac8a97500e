# @package _global_
defaults:
  - _wn18
  - override /model: transr
about:
  system: TransR
  published: TransR
  metric: test/hits@10
