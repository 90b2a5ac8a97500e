# -|A h - B t|
defaults: [_embedding, _self_]
name: se
norm: 1  # 1 or 2
