# @package _global_
defaults:
  - _fb15k
  - override /model: transe
model: {l2: 0.05}
negatives: {count: 128, shared_by: 512}
about:
  system: TransE
  published: TransE, original
  metric: test/hits@10
  recipe: tuned
  minutes: 0.4
