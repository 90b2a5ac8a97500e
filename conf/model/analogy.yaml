# DistMult on half of the coordinates plus ComplEx on the other half
defaults: [_embedding, _self_]
name: analogy
