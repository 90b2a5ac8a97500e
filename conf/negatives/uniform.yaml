# Sampled uniformly from the training entities.
name: uniform
count: 256  # negatives per fact
shared_by: 64  # facts that share one sample of negatives; 1: a separate sample per fact
side: either  # each epoch corrupts a fact's head or tail (either), head and tail (both) or only its tail
mask_known: true  # a training fact never counts as a negative
