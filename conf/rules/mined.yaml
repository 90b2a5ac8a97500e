# Mine closed paths and rules with constants from the training facts.
name: mined
length: null  # the maximum path length, up to 5; null: 5 if that ranks validation facts better, else 3; 0: no paths
constants: true  # also mine rules such as speaks(X, French) <= born_in(X, Paris)
effort: 1.0  # scales the amount of sampling; the result is deterministic for an effort and a seed
seconds: null  # a time budget instead of effort; the result then depends on the machine
query_cost: 100000  # the mean operations (visited edges and conclusions) that paths may cost per query
min_support: 2  # the minimum number of training facts that a rule infers
min_precision: 0.001  # the minimum fraction of a rule's answers to queries that are facts
smoothing: 15.0  # a pseudo-count of false conclusions per rule, which penalizes rules with few groundings
