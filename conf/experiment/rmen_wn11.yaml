# @package _global_
# The paper initializes from GloVe. This preset uses a sentence encoder, which needs no local file.
defaults:
  - _rmen_paper
  - override /data: wn11
  - override /entities: text
pretrain: null
model: {heads: 3}
data: {batch_size: 16}
entities: {words: false}
optimizer: {lr: 1.0e-4}
about:
  published: R-MeN, with pretrained words
  pretrained: all-MiniLM-L6-v2
  not_run: It needs a GPU.
