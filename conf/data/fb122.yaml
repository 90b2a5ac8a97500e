# Guo et al. 2016.
defaults: [_graph, _self_]
name: fb122
files:
  train: fb122/fb122_triples.train
  valid: fb122/fb122_triples.valid
  test: fb122/fb122_triples.test
  test-I: fb122/FB122-testI.txt
  test-II: fb122/FB122-testII.txt
  rules: fb122/fb122_rule
