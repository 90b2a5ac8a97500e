# @package _global_
defaults:
  - override /model: complex
  - override /data: fb15k-237
about:
  system: ComplEx
  published: ComplEx
  protocol: ranking
  recipe: tuned
  pretrained: nothing
  minutes: 12
