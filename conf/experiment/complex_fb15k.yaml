# @package _global_
defaults:
  - _fb15k
  - override /model: complex
model: {dim: 400, dropout: 0.0, n3: 0.005}
data: {batch_size: 1024}
negatives: {count: 2048, shared_by: 1024, side: both}
optimizer: {lr: 0.2, lr_decay: 0.7}
trainer: {max_epochs: 4}
about:
  system: ComplEx
  published: ComplEx-N3
  recipe: tuned
  cause: 'Probably the budget, which no long run has confirmed. By its authors'' README, the reference has 2,000 dimensions and trains for 200 epochs against all entities. This has 400 and 4, against 2,048: about 1/1,800 of the arithmetic. Four other recipes of similar cost had a validation MRR from .66 to .75.'
  minutes: 5.1
