# @package _global_
defaults:
  - override /model: complex
  - override /data: fb122
  - override /rules: mined
  - override /inject: post
tasks: [link]
model: {dropout: 0.0, n3: 0.05}
negatives: {count: 512, shared_by: 512, side: both}
optimizer: {lr: 0.3, lr_decay: 0.85}
trainer: {max_epochs: 15}
about:
  system: ComplEx, with mined rules at prediction
  published: Probabilistic case-based reasoning, the best found
  recipe: general
  pretrained: nothing
  minutes: 2.2
