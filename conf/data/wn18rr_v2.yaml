# Teru et al. 2020.
defaults: [_graph, _self_]
name: wn18rr_v2
files:
  train: wn18rr_v2/train.txt
  valid: wn18rr_v2/valid.txt
  test: wn18rr_v2/test.txt
