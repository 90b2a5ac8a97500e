# @package _global_
defaults:
  - override /model: kale
  - override /data: wn18
  - override /rules: none
  - override /inject: none
tasks: [link, map]
evaluation: {select: mrr, sample: 1000}
about:
  system: KALE-Trip
  recipe: general
  minutes: 0.9
  pretrained: nothing
