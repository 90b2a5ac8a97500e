# @package _global_
defaults:
  - _fb13
  - override /model: sme_bilinear
model: {dropout: 0.5}
about:
  system: SME bilinear
  published: SME bilinear
  minutes: 1
