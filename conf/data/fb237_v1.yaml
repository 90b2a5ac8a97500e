# Teru et al. 2020.
defaults: [_graph, _self_]
name: fb237_v1
files:
  train: fb237_v1/train.txt
  valid: fb237_v1/valid.txt
  test: fb237_v1/test.txt
