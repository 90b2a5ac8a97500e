# @package _global_
defaults:
  - _rmen_paper
  - override /data: fb13
pretrain: transe
model: {heads: 2}
data: {batch_size: 256}
optimizer: {lr: 5.0e-6}
about:
  published: R-MeN
  pretrained: nothing
  not_run: It needs a GPU.
