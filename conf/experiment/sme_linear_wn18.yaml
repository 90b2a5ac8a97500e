# @package _global_
defaults:
  - _wn18
  - override /model: sme_linear
about:
  system: SME linear
  published: SME linear
  metric: test/hits@10
  minutes: 0.3
