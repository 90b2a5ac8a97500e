# The valid and test facts of wn18 that have a sparse entity: Zhang et al. 2019.
defaults: [_graph, _self_]
name: wn18-sparse
files:
  train: wn18/wn18_triples.train
  valid: wn18-sparse/valid_sparsity_0.995.txt
  test: wn18-sparse/test_sparsity_0.995.txt
  rules: wn18/wn18_rule
  descriptions: wn18rr/entity2text.txt
formats:
  valid: {columns: [1, 3, 2]}
  test: {columns: [1, 3, 2]}
