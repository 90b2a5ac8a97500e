# @package _global_
defaults:
  - override /model: neural_lp
  - override /data: wn18-neurallp
tasks: [link]
about:
  system: Neural LP
  published: Neural LP
  protocol: optimistic
  recipe: tuned
  minutes: 0.9
  pretrained: nothing
