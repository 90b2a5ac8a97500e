# @package _global_
defaults:
  - override /model: neural_lp
  - override /data: family
tasks: [link]
about:
  system: Neural LP
  protocol: optimistic
  recipe: tuned
  minutes: 0.6
  pretrained: nothing
