# @package _global_
defaults:
  - override /model: rule_only
  - override /data: fb15k-237
tasks: [link]
about:
  system: Mined rules
  published: AnyBURL, 1000 s, max
  recipe: general
  minutes: 0.8
  pretrained: nothing
