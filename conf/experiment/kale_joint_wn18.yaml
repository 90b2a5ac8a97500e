# @package _global_
defaults:
  - override /model: kale
  - override /data: wn18
  - override /rules: dataset
  - override /inject: joint
tasks: [link, map]
evaluation: {select: mrr, sample: 1000}
about:
  system: KALE-Joint
  published: KALE-Joint
  recipe: general
  minutes: 1
  pretrained: nothing
