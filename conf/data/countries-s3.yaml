# Bouchard et al. 2015; Nickel et al. 2016.
defaults: [_graph, _self_]
name: countries-s3
files:
  train: countries-s3/train.txt
  valid: countries-s3/valid.txt
  test: countries-s3/test.txt
