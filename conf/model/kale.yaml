# KALE: TransE within the unit ball, with the truth value 1 + score / (3 sqrt(dim))
defaults: [transe, _self_]
name: kale
constraint: ball
