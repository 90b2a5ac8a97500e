# @package _global_
defaults:
  - _fb15k
  - override /model: distmult
tasks: [rules]
rules: {min_facts: 100}
negatives: {count: 128, shared_by: 512}
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model: distmult,bilinear,transe
about:
  system: EmbedRule
  protocol: rules
  each: true
  minutes: 1.1
