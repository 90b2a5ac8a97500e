# @package _global_
defaults:
  - _fb15k
  - override /model: unstructured
negatives: {count: 128, shared_by: 512}
about:
  system: Unstructured
  published: Unstructured
  metric: test/hits@10
  minutes: 0.3
