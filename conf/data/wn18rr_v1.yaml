# Teru et al. 2020.
defaults: [_graph, _self_]
name: wn18rr_v1
files:
  train: wn18rr_v1/train.txt
  valid: wn18rr_v1/valid.txt
  test: wn18rr_v1/test.txt
