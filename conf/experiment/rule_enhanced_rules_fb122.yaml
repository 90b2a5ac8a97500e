# @package _global_
defaults:
  - override /model: rule_only
  - override /data: fb122
  - override /rules: typed
about:
  system: The three types of rules alone
  recipe: general
  minutes: 0.1
  pretrained: nothing
