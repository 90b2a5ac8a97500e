# @package _global_
defaults:
  - override /model: rule_transe
  - override /data: fb15k
evaluation: {select: mrr, sample: 500}
trainer: {max_epochs: 6}
optimizer: {lr_decay: 0.7}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: rule_transe,rule_transh,rule_transr
      inject: none,pre,algebraic
about:
  system: Rule-enhanced
  each: true
  recipe: general
  minutes: 8.4
  pretrained: nothing
  note: '`inject=none` is the base model, `pre` is Pre and `algebraic` is Rule.'
