# @package _global_
defaults:
  - override /model: hybrid
  - override /data: wn11
  - override /entities: words
entities: {own: true}
about:
  system: Hybrid, no text vectors
  protocol: classification
  recipe: tuned
  pretrained: nothing
  minutes: 8
  published: KG-LLaMA2-13B, the best found
