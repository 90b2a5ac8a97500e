# Bordes et al. 2013.
defaults: [_graph, _self_]
name: fb15k
files:
  train: fb15k/train2id.txt
  valid: fb15k/valid2id.txt
  test: fb15k/test2id.txt
  entity_ids: fb15k/entity2id.txt
  relation_ids: fb15k/relation2id.txt
