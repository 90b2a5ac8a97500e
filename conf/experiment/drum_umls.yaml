# @package _global_
defaults:
  - override /model: drum
  - override /data: umls
tasks: [link]
about:
  system: DRUM
  published: DRUM
  protocol: optimistic
  recipe: tuned
  minutes: 0.2
  pretrained: nothing
