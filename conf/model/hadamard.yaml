# g(h, r) . g(t, r), where g(e, r) = (E e) * (R r) + b
defaults: [_embedding, _self_]
name: hadamard
hidden: null  # size of g; null: dim
