# @package _global_
# The recipe of R-MeN's authors, for a GPU.
defaults:
  - override /model: rmen
  - override /entities: free
  - override /loss: logistic
  - override /negatives: bernoulli
  - override /optimizer: adam
model: {form: code, dim: 50, dropout: 0.0, reciprocal: false, head_size: 1024, mlp_layers: 4, filters: 1024, decoder_dropout: 0.5}
negatives: {count: 1, shared_by: 1}
optimizer: {lr_decay: 1.0, matrix_lr_scale: 1.0}
trainer: {max_epochs: 30, patience: null}
about: {system: "R-MeN, full size", protocol: classification, recipe: paper, gpu: true}
