# A small reranker network over features from rules, an embedding model and the graph's structure.
defaults: [_embedding, _self_]
name: hybrid
embedding: complex  # any embedding model except rmen; the options above and the usual config groups apply to it
formula: {}  # options specific to that model, as in +model.formula.norm=2
minutes: 25  # the run's time budget, test included; stages that do not fit are reduced, and reported
facts: 2500000  # total facts that the embedding trains on, in 8 to trainer.max_epochs epochs; null: no limit
shortlist: 96  # top candidates per query that the reranker scores; the others get a linear score
hidden: 64  # the reranker's hidden size
without: []  # feature groups to exclude: embedding, paths, constants, walks, shape, negative
