# @package _global_
defaults:
  - _wn11
  - override /model: sme_bilinear
model: {dropout: 0.3}
about:
  system: SME bilinear
  published: SME bilinear
  minutes: 0.5
