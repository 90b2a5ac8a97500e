# g(h, r) . g(t, r), where g(e, r)_i = sum_jk T_ijk e_j r_k + b_i
defaults: [_embedding, _self_]
name: sme_bilinear
hidden: null  # size of g; null: dim
