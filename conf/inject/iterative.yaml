# Before each epoch, score the rules by the relations' operators, and train on triples that the best infer.
defaults: [_training, _self_]
name: iterative
min_weight: 0.2
compare: cosine  # or distance: the Frobenius distance, scaled from 1 to 0 within each type of axiom
threshold: 0.7  # the score that an axiom must exceed
start_epoch: 3  # the first epoch that trains on inferred triples
sparsity: 0.995  # an inferred triple needs an entity with at least this sparsity; null: any entity
max_inferred: 10000  # an axiom that infers more triples is skipped
added_share: 0.15  # the maximum of inferred triples per training fact; higher-scored axioms take precedence
