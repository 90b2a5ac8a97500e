# h' W t
defaults: [_embedding, _self_]
name: bilinear
