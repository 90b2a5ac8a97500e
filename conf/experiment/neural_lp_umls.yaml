# @package _global_
defaults:
  - override /model: neural_lp
  - override /data: umls
tasks: [link]
about:
  system: Neural LP
  protocol: optimistic
  recipe: tuned
  minutes: 0.1
  pretrained: nothing
