# @package _global_
defaults:
  - override /model: pair_mf
  - override /data: nyt-zero-shot
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      inject: none,post,pre,joint
      data.label_share: 0.0,0.1,0.5
about:
  system: Pair factorisation, few-shot
  protocol: pooled
  each: true
  recipe: general
  minutes: 13
  pretrained: nothing
  note: With data.label_share=0 it equals `logic_nyt-zero-shot`.
