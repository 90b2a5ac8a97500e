# @package _global_
defaults:
  - override /model: neural_lp
  - override /data: fb15k-237
tasks: [link]
about:
  system: Neural LP
  published: Neural LP
  protocol: optimistic
  recipe: tuned
  minutes: 5.5
  pretrained: nothing
