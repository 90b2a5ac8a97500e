# h' W t, where W = sum_j a_j p_j q_j'
defaults: [_embedding, _self_]
name: lfm
factors: 200  # rank-one factors that all relations share
