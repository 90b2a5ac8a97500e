# @package _global_
defaults:
  - override /model: pair_mf
  - override /data: nyt-zero-shot
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      inject: none,post,pre,joint
about:
  system: Pair factorisation
  protocol: pooled
  each: true
  recipe: general
  minutes: 3.7
  pretrained: nothing
  note: '`inject=none` is MF.'
