# TransE within a hyperplane per relation
defaults: [_embedding, _self_]
name: transh
norm: 1  # 1 or 2
