# @package _global_
defaults:
  - _classification
  - override /data: wn11
  - override /model: rmen
negatives: {count: 4}
optimizer: {lr_decay: 0.5}
trainer: {max_epochs: 3}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.heads: 1,2,3
      model.head_size: 32,64,128
about:
  system: R-MeN, small, heads by head size
  published: R-MeN, with pretrained words
  pretrained: all-MiniLM-L6-v2
  minutes: 6.9
  note: Each setting has three epochs and four negatives, less than `rmen_small_wn11`.
