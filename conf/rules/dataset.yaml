# The rules that come with the dataset: wn18, fb122, nyt, or a rules.txt in the data directory.
name: dataset
encoding: utf-8-sig
