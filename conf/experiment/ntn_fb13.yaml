# @package _global_
defaults:
  - _classification
  - override /data: fb13
  - override /model: ntn
about:
  system: NTN, word vectors
  published: NTN, with pretrained words
  pretrained: nothing
  minutes: 1.4
