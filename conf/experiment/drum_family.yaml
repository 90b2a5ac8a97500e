# @package _global_
defaults:
  - override /model: drum
  - override /data: family
tasks: [link]
about:
  system: DRUM
  published: DRUM
  protocol: optimistic
  recipe: tuned
  minutes: 0.1
  pretrained: nothing
