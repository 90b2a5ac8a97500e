# -|h * exp(i phase) - t|
defaults: [_embedding, _self_]
name: rotate
norm: 1  # 1: the sum of the complex moduli; 2: Euclidean
