# @package _global_
defaults:
  - override /model: rule_only
  - override /data: nyt-zero-shot
  - override /rules: dataset
about:
  system: 'Inf: the formulae alone'
  protocol: pooled
  recipe: paper
  minutes: 0.1
  pretrained: nothing
