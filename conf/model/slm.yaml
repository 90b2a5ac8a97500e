# u . tanh(V [h; t] + b)
defaults: [_embedding, _self_]
name: slm
slices: 4  # units in the layer
shared_weights: false  # true: all relations share the layer and u is the relation vector, as in pykg2vec
