# Teru et al. 2020. It shares no entity with fb237_v1.
defaults: [_graph, _self_]
name: fb237_v1_ind
files:
  train: fb237_v1_ind/train.txt
  valid: fb237_v1_ind/valid.txt
  test: fb237_v1_ind/test.txt
