# Bouchard et al. 2015; Nickel et al. 2016.
defaults: [_graph, _self_]
name: countries-s1
files:
  train: countries-s1/train.txt
  valid: countries-s1/valid.txt
  test: countries-s1/test.txt
