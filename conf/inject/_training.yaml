# Options of every method that trains on rules.
defaults: [_prediction, _self_]
min_weight: 0.5  # rules with a lower weight are excluded
max_rules: 2000  # the rules with the highest weights are used
weight: 1.0  # loss weight of a conclusion relative to a fact, multiplied by its rule's weight
at_prediction: false  # also apply the rules to the trained model's scores, as inject=post does
