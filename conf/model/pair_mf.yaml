# r . p, with a vector p for each (head, tail) pair of the training facts
name: pair_mf
dim: 100
init_scale: 1.0  # the expected norm of an initial vector
l2: 0.01  # coefficient of the L2 penalty on the vectors that each fact and its negatives use
