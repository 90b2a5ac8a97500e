# @package _global_
defaults:
  - override /model: rule_only
  - override /data: fb122
tasks: [link]
about:
  system: Mined rules
  recipe: general
  minutes: 0.6
  pretrained: nothing
