# Socher et al. 2013. Valid and test label half of their rows false.
defaults: [_graph, _self_]
name: wn11
files:
  train: wn11/train2id.txt
  valid: wn11/valid.txt
  test: wn11/test.txt
  entity_ids: wn11/entity2id.txt
  relation_ids: wn11/relation2id.txt
