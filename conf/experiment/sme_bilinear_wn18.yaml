# @package _global_
defaults:
  - _wn18
  - override /model: sme_bilinear
about:
  system: SME bilinear
  published: SME bilinear
  metric: test/hits@10
  minutes: 0.7
