# sum(h * r * t)
defaults: [_embedding, _self_]
name: distmult
