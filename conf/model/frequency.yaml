# A baseline without weights: how often the answer is that relation's head or tail in the training facts.
name: frequency
