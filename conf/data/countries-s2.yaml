# Bouchard et al. 2015; Nickel et al. 2016.
defaults: [_graph, _self_]
name: countries-s2
files:
  train: countries-s2/train.txt
  valid: countries-s2/valid.txt
  test: countries-s2/test.txt
