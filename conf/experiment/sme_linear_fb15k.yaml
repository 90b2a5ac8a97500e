# @package _global_
defaults:
  - _fb15k
  - override /model: sme_linear
negatives: {shared_by: 512}
about:
  system: SME linear
  published: SME linear
  metric: test/hits@10
  minutes: 0.6
