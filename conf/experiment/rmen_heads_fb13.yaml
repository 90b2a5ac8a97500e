# @package _global_
defaults:
  - _classification
  - override /data: fb13
  - override /model: rmen
negatives: {count: 4}
optimizer: {lr_decay: 0.5}
trainer: {max_epochs: 2}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.heads: 1,2,3
      model.head_size: 32,64,128
about:
  system: R-MeN, small, heads by head size
  published: R-MeN
  pretrained: nothing
  minutes: 11
  note: Each setting has two epochs and four negatives, less than `rmen_small_fb13`.
