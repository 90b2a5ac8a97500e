# Options of the methods that add ground rules to each step's loss.
defaults: [_training, _self_]
# premises: all groundings whose premises are facts. new: only those whose conclusion is not a fact, by the best rule.
# either: for one-atom rules, also groundings where only the conclusion is a fact, and as many other pairs.
ground: new
share: null  # ground rules sampled per fact; null: each as often as a fact, up to one per fact
