# @package _global_
defaults:
  - _classification
  - override /data: fb13
  - override /model: ntn
  - override /entities: text
entities: {words: true, length: 0.5}
trainer: {max_epochs: 15, patience: 3}
about:
  system: NTN, pretrained start
  published: NTN, with pretrained words
  pretrained: all-MiniLM-L6-v2
  minutes: 2.2
