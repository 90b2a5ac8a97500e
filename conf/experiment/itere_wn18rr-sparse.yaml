# @package _global_
defaults:
  - override /model: itere
  - override /data: wn18rr-sparse
tasks: [link]
about:
  system: IterE, with axioms at prediction
  published: IterE, without axioms at prediction
  recipe: general
  minutes: 0.8
  pretrained: nothing
  note: The paper's results with axioms, which rank every inferred test fact first, are .913 on WN18-sparse, .274 on WN18RR-sparse and .247 on FB15k-237-sparse.
