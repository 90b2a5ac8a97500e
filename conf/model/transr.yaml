# -|M h + r - M t|
defaults: [_embedding, _self_]
name: transr
norm: 1  # 1 or 2
relation_dim: null  # size of r; null: dim
