# @package _global_
# Each model's general settings, with few epochs.
tasks: [link]
negatives: {count: 256, shared_by: 256}
optimizer: {lr: 0.3, lr_decay: 0.85}
evaluation: {select: mrr, sample: 300}
about:
  protocol: ranking
  recipe: general
  pretrained: nothing
