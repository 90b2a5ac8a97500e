# @package _global_
defaults:
  - override /model: rule_only
  - override /data: wn18rr
tasks: [link]
about:
  system: Mined rules
  published: AnyBURL, 1000 s, max
  recipe: general
  minutes: 0.5
  pretrained: nothing
