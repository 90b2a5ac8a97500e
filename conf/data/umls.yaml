# Kok and Domingos 2007; split: Yang et al. 2017.
defaults: [_graph, _self_]
name: umls
files:
  train: [umls/facts.txt, umls/train.txt]
  valid: umls/valid.txt
  test: umls/test.txt
