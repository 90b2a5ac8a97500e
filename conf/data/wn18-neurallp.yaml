# WN18 as split by Yang et al. 2017.
defaults: [_graph, _self_]
name: wn18-neurallp
files:
  train: [wn18-neurallp/facts.txt, wn18-neurallp/train.txt]
  valid: wn18-neurallp/valid.txt
  test: wn18-neurallp/test.txt
  rules: wn18/wn18_rule
