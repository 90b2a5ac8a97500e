# @package _global_
defaults:
  - override /model: complex
  - override /data: wn18rr
about:
  system: ComplEx
  published: ComplEx
  protocol: ranking
  recipe: tuned
  pretrained: nothing
  minutes: 6
