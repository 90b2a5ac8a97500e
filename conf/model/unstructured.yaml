# -|h - t|
defaults: [_embedding, _self_]
name: unstructured
norm: 2  # 1 or 2
