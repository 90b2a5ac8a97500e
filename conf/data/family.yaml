# Kok and Domingos 2007; split: Yang et al. 2017.
defaults: [_graph, _self_]
name: family
files:
  train: [family/facts.txt, family/train.txt]
  valid: family/valid.txt
  test: family/test.txt
