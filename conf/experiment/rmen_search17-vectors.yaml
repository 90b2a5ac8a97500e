# @package _global_
defaults:
  - override /model: rmen
  - override /data: search17-vectors
evaluation: {blend: false}
about:
  system: R-MeN
  published: R-MeN
  protocol: lists
  recipe: general
  pretrained: its authors' topic vectors
  minutes: 5
  not_run: The query and document vectors could not be obtained.
