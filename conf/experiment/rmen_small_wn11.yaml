# @package _global_
defaults:
  - _classification
  - override /data: wn11
  - override /model: rmen
about:
  system: R-MeN, small
  published: R-MeN, with pretrained words
  pretrained: all-MiniLM-L6-v2
  note: It does not improve on the TransE that it starts from.
  minutes: 4.4
