# IterE: ANALOGY, alternating between training and inferring triples from axioms that its matrices satisfy
defaults: [analogy, _self_]
name: itere
