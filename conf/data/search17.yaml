# Vu et al. 2017: result lists and clicks, with no vectors.
defaults: [_graph, _self_]
name: search17
kind: search17
files:
  train: search17/sample_train.200.txt
  valid: search17/sample_dev.200.txt
  test: search17/sample_test.200.txt
