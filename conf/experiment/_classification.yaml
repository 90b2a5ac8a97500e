# @package _global_
tasks: [classify]
about:
  protocol: classification
  recipe: tuned
  minutes: 5
