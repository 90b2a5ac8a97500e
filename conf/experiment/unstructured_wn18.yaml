# @package _global_
defaults:
  - _wn18
  - override /model: unstructured
about:
  system: Unstructured
  published: Unstructured
  metric: test/hits@10
  minutes: 0.3
