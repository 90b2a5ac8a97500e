# Toutanova and Chen 2015; descriptions: Yao et al. 2019.
defaults: [_graph, _self_]
name: fb15k-237
files:
  train: fb15k-237/FB15k-237.tar.gz#train.txt
  valid: fb15k-237/FB15k-237.tar.gz#valid.txt
  test: fb15k-237/FB15k-237.tar.gz#test.txt
  descriptions: fb15k-237/entity2text.txt
