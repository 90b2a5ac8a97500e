# -|h + r - t|
defaults: [_embedding, _self_]
name: transe
norm: 1  # 1 or 2
