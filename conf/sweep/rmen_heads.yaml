# @package _global_
defaults:
  - override /model: rmen
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.heads: 1,2,3
      model.head_size: 32,64,128
