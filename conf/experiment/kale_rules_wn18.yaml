# @package _global_
defaults:
  - override /model: rule_only
  - override /data: wn18
  - override /rules: dataset
tasks: [link, map]
about:
  system: KALE's rules alone
  recipe: general
  minutes: 0.1
  pretrained: nothing
