# The valid and test facts of wn18rr that have a sparse entity: Zhang et al. 2019.
defaults: [_graph, _self_]
name: wn18rr-sparse
files:
  train: wn18rr/WN18RR.tar.gz#train.txt
  valid: wn18rr-sparse/valid_sparsity_0.995.txt
  test: wn18rr-sparse/test_sparsity_0.995.txt
  descriptions: wn18rr/entity2text.txt
