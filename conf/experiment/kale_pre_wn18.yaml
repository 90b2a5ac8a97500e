# @package _global_
defaults:
  - override /model: kale
  - override /data: wn18
  - override /rules: dataset
  - override /inject: pre
tasks: [link, map]
evaluation: {select: mrr, sample: 1000}
about:
  system: KALE-Pre
  published: KALE-Pre
  recipe: general
  minutes: 0.6
  pretrained: nothing
