# @package _global_
defaults:
  - override /model: kale
  - override /data: fb122
  - override /rules: dataset
  - override /inject: joint
tasks: [link, map]
evaluation: {select: mrr, sample: 1000}
about:
  system: KALE-Joint
  published: KALE-Joint
  recipe: tuned
  minutes: 1.1
  pretrained: nothing
