# Train on the triples that the rules infer, as well as on the facts.
defaults: [_training, _self_]
name: pre
rounds: 1  # rounds of inference; null: until no triple is added
mine_again: 0  # additional mining passes, with the inferred triples as facts
