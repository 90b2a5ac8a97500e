# IterE's candidates: reflexive axioms, and the rules of one or two atoms that infer a sample of facts.
name: axioms
smoothing: 5.0  # a pseudo-count of false conclusions per axiom, which penalizes axioms with few groundings
