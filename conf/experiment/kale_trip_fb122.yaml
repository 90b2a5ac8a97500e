# @package _global_
defaults:
  - override /model: kale
  - override /data: fb122
  - override /rules: none
  - override /inject: none
tasks: [link, map]
evaluation: {select: mrr, sample: 1000}
about:
  system: KALE-Trip
  published: TransE
  recipe: tuned
  minutes: 0.3
  pretrained: nothing
