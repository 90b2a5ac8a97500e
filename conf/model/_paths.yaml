# Options of the models that learn weights for relation paths.
length: 3  # the maximum rule length, in hops
dim: 128  # size of the relation embeddings and of the LSTM
normalize: true  # normalize each hop's weights to sum to 1; false: scores are unnormalized weighted path counts
# Whether paths that return to the query entity count. false: only for a relation with a self-loop fact.
returns: false
floor: 1.0e-4  # added to the answer's probability in the loss, so that unreachable answers do not dominate it
