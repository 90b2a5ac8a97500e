# @package _global_
defaults:
  - override /model: rule_only
  - override /data: fb15k-237-sparse
  - override /rules: axioms
tasks: [link]
about:
  system: The pool of axioms alone
  recipe: general
  minutes: 0.1
  pretrained: nothing
