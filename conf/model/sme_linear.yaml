# g(h, r) . g(t, r), where g(e, r) = E e + R r + b
defaults: [_embedding, _self_]
name: sme_linear
hidden: null  # size of g; null: dim
