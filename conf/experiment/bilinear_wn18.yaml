# @package _global_
defaults:
  - _wn18
  - override /model: bilinear
model: {init_scale: 0.1, l2: 0.03}
negatives: {count: 1024, shared_by: 512, side: both, mask_known: true}
optimizer: {matrix_lr_scale: 1.0}
about:
  system: Bilinear model
  published: Bilinear model
  recipe: tuned
  minutes: 0.7
