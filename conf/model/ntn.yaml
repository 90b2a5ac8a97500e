# u . tanh(h' W t + V [h; t] + b)
defaults: [_embedding, _self_]
name: ntn
slices: 4  # matrices in W, and units in the layer
shared_weights: false  # true: all relations share the layer and u is the relation vector, as in pykg2vec
