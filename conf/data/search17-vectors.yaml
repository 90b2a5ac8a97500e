# search17 with its authors' topic vectors.
defaults: [search17, _self_]
name: search17-vectors
files:
  query_vectors: search17/query2vec.200.init
  document_vectors: search17/doc2vec.200.zip
  user_vectors: search17/user2vec.200.init
