# @package _global_
defaults:
  - _fb15k
  - override /model: se
model: {dim: 50}
negatives: {count: 64, shared_by: 64}
about:
  system: SE
  published: SE
  metric: test/hits@10
  minutes: 0.5
