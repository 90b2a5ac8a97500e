# @package _global_
defaults:
  - override /model: hybrid
  - override /data: fb13
  - override /entities: text
entities: {words: true, length: 0.5}
about:
  system: Hybrid
  protocol: classification
  recipe: tuned
  pretrained: all-MiniLM-L6-v2
  minutes: 10
  published: KG-LLaMA2-13B, the best found
