# @package _global_
defaults:
  - override /model: neural_lp
  - override /data: kinship
tasks: [link]
about:
  system: Neural LP
  protocol: optimistic
  recipe: tuned
  minutes: 0.5
  pretrained: nothing
