# @package _global_
defaults:
  - override /model: drum
  - override /data: fb15k-237
tasks: [link]
about:
  system: DRUM
  published: DRUM, length 3
  protocol: optimistic
  recipe: tuned
  minutes: 6.7
  pretrained: nothing
