# Sampled uniformly from the entities that occur on that side of the relation in training.
# With entity types, also all training entities of the types that this side takes.
defaults: [uniform, _self_]
name: typed
untyped_share: 0.0  # the fraction of negatives sampled from all entities instead
