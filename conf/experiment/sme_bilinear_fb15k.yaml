# @package _global_
defaults:
  - _fb15k
  - override /model: sme_bilinear
negatives: {shared_by: 512}
trainer: {max_epochs: 3}
about:
  system: SME bilinear
  published: SME bilinear
  metric: test/hits@10
  minutes: 1
