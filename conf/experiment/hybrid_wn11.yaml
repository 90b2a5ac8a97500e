# @package _global_
defaults:
  - override /model: hybrid
  - override /data: wn11
about:
  system: Hybrid
  protocol: classification
  recipe: tuned
  pretrained: all-MiniLM-L6-v2
  minutes: 8.6
  published: KG-LLaMA2-13B, the best found
  cause: The reference is a language model of 13 billion weights, not a system that this row reproduces.
