# Rules extracted from a trained model. `tercet rules` takes these options too.
name: checkpoint
path: null
# auto: the rules stored in the model, or else embedrule.
# embedrule: paths whose composed embedding is near the head relation's. truth: KALE's ranking by truth value.
method: auto

# For embedrule:
lengths: [2]  # body lengths, from 1 to 3
nearest: 100  # nearest bodies per head and length
max_distance: null  # between a body and its head; it depends on the scale of the embeddings
cut_at_gap: true  # keep only the bodies before the largest gap in distance
min_facts: 1  # exclude relations with fewer training facts

# For truth:
truest: 100  # number of rules, by descending truth value
