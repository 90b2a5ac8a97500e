# @package _global_
defaults:
  - _wn18
  - override /model: complex
model: {dropout: 0.0, n3: 0.02}
negatives: {count: 2048, shared_by: 512}
optimizer: {lr: 0.5, lr_decay: 0.7}
trainer: {max_epochs: 6}
about:
  system: ComplEx
  published: ComplEx-N3
  recipe: tuned
  minutes: 0.4
