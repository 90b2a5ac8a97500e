# @package _global_
defaults:
  - _wn18
  - override /model: transe
about:
  system: TransE
  published: TransE, original
  metric: test/hits@10
  minutes: 0.3
