# @package _global_
# The paper's ablation table, on the selected data: full model, no positional embeddings, no memory.
defaults:
  - override /model: rmen
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: "{memory:true},{positions:false},{memory:false}"
