# A custom click log: set data.path.
defaults: [_graph, _self_]
name: clicks
kind: clicks
held_out: 0.1  # the fraction of lists moved to each missing split
topics: 200  # topic count of the model that converts a `text` column to vectors
