# Dettmers et al. 2018; descriptions: Yao et al. 2019.
defaults: [_graph, _self_]
name: wn18rr
files:
  train: wn18rr/WN18RR.tar.gz#train.txt
  valid: wn18rr/WN18RR.tar.gz#valid.txt
  test: wn18rr/WN18RR.tar.gz#test.txt
  descriptions: wn18rr/entity2text.txt
