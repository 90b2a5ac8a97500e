# Bordes et al. 2013; negatives and test subsets: Guo et al. 2016.
defaults: [_graph, _self_]
name: wn18
files:
  train: wn18/wn18_triples.train
  valid: wn18/wn18_triples.valid
  test: wn18/wn18_triples.test
  valid_negatives: wn18/wn18_triples.neg.valid
  test_negatives: wn18/wn18_triples.neg.test
  test-I: wn18/WN18-testI.txt
  test-II: wn18/WN18-testII.txt
  rules: wn18/wn18_rule
  descriptions: wn18rr/entity2text.txt
