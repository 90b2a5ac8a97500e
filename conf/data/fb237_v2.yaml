# Teru et al. 2020.
defaults: [_graph, _self_]
name: fb237_v2
files:
  train: fb237_v2/train.txt
  valid: fb237_v2/valid.txt
  test: fb237_v2/test.txt
