# @package _global_
defaults:
  - _wn18
  - override /model: distmult
model: {dim: 200, dropout: 0.0, n3: 0.02}
negatives: {count: 2048, shared_by: 512}
optimizer: {lr: 0.5}
trainer: {max_epochs: 6}
about:
  system: DistMult
  published: DistMult, original
  recipe: tuned
  minutes: 0.4
