# The valid and test facts of fb15k-237 that have a sparse entity: Zhang et al. 2019.
defaults: [_graph, _self_]
name: fb15k-237-sparse
files:
  train: fb15k-237/FB15k-237.tar.gz#train.txt
  valid: fb15k-237-sparse/valid_sparsity_0.995.txt
  test: fb15k-237-sparse/test_sparsity_0.995.txt
  descriptions: fb15k-237/entity2text.txt
