# @package _global_
defaults:
  - _ranking
  - override /data: fb15k
trainer: {max_epochs: 5}
optimizer: {lr_decay: 0.7}
about:
  minutes: 2
