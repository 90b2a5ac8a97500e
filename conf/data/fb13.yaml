# Socher et al. 2013. Valid and test label half of their rows false.
defaults: [_graph, _self_]
name: fb13
files:
  train: fb13/train2id.txt
  valid: fb13/valid.txt
  test: fb13/test.txt
  entity_ids: fb13/entity2id.txt
  relation_ids: fb13/relation2id.txt
