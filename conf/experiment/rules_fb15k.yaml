# @package _global_
defaults:
  - override /model: rule_only
  - override /data: fb15k
tasks: [link]
about:
  system: Mined rules
  recipe: general
  minutes: 1
  pretrained: nothing
