# @package _global_
defaults:
  - override /model: pair_mf
  - override /data: nyt
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      inject: none,post,pre,joint
about:
  system: Pair factorisation
  protocol: pooled
  each: true
  recipe: tuned
  minutes: 4.8
  pretrained: nothing
  published: Pair factorisation
  note: '`inject=none` is MF.'
  cause: The judgements were pooled from other systems' answers, the reference's among them, and our unjudged answers count as false. Ranking the judged pairs alone gives .617 for MF, .623 for Post, .656 for Pre and .634 for Joint, with seed 0.
