# Train on ground rules as well as facts, with truth values by the product t-norm.
defaults: [_ground, _self_]
name: joint
corrupt: entity  # a negative corrupts the conclusion's entity or relation; none: minimize -log(truth value)
