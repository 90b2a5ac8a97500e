# @package _global_
defaults:
  - override /model: rule_only
  - override /data: fb15k
  - override /rules: typed
about:
  system: The three types of rules alone
  recipe: general
  minutes: 0.2
  pretrained: nothing
