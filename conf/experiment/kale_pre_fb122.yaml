# @package _global_
defaults:
  - override /model: kale
  - override /data: fb122
  - override /rules: dataset
  - override /inject: pre
tasks: [link, map]
evaluation: {select: mrr, sample: 1000}
about:
  system: KALE-Pre
  published: KALE-Pre
  recipe: tuned
  minutes: 0.3
  pretrained: nothing
