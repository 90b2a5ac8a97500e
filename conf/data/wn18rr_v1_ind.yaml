# Teru et al. 2020. It shares no entity with wn18rr_v1.
defaults: [_graph, _self_]
name: wn18rr_v1_ind
files:
  train: wn18rr_v1_ind/train.txt
  valid: wn18rr_v1_ind/valid.txt
  test: wn18rr_v1_ind/test.txt
