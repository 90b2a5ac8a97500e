# Kemp et al. 2006; split: Dettmers et al. 2018.
defaults: [_graph, _self_]
name: nations
files:
  train: nations/nations.tar.gz#train.txt
  valid: nations/nations.tar.gz#valid.txt
  test: nations/nations.tar.gz#test.txt
