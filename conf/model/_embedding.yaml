# Options that every embedding model has.
dim: 100  # embedding dimension; counts complex numbers for complex and rotate
init_scale: 1.0  # the expected norm of an initial vector
constraint: none  # the norm of an entity vector after each step: any (none), at most 1 (ball) or 1 (unit)
unit_inputs: false  # normalize entity vectors inside the scoring function
reciprocal: false  # learn separate relation weights for head queries
dropout: 0.0  # on the query's entity vector
l2: 0.0  # coefficient of the L2 penalty on the weights that each fact uses
n3: 0.0  # coefficient of the N3 penalty: their cubed absolute values
relation_loss: 0.0  # coefficient of a cross-entropy over relations, given head and tail
