# @package _global_
defaults:
  - override /model: hybrid
  - override /data: fb13
  - override /entities: words
about:
  system: Hybrid, no text vectors
  protocol: classification
  recipe: tuned
  pretrained: nothing
  minutes: 9.7
  published: KG-LLaMA2-13B, the best found
  cause: The reference is a language model of 13 billion weights, not a system that this row reproduces.
