# @package _global_
defaults:
  - override /model: drum
  - override /data: kinship
tasks: [link]
about:
  system: DRUM
  protocol: optimistic
  recipe: tuned
  minutes: 0.6
  pretrained: nothing
