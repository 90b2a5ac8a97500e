# Kok and Domingos 2007; split: Yang et al. 2017.
defaults: [_graph, _self_]
name: kinship
files:
  train: [kinship/facts.txt, kinship/train.txt]
  valid: kinship/valid.txt
  test: kinship/test.txt
