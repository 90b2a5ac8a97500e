# As uniform, but the side that is less likely to give a true fact is corrupted more often.
defaults: [uniform, _self_]
name: bernoulli
