# Train on ground rules as well as facts, with distances built from the atoms' residual vectors.
defaults: [_ground, _self_]
name: algebraic
type_weights: [1.0, 1.0, 1.0]  # loss weights of inference, inversion and transitivity rules
