# All training entities. Gradients are dense, so a step's cost grows with the entity count.
name: all
side: either  # or both, or tail, as for uniform
mask_known: true  # a training fact never counts as a negative
