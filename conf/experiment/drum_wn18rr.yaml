# @package _global_
defaults:
  - override /model: drum
  - override /data: wn18rr
tasks: [link]
about:
  system: DRUM
  published: DRUM, length 3
  protocol: optimistic
  recipe: tuned
  minutes: 0.3
  pretrained: nothing
