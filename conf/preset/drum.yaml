like: neural_lp
general:
  model: {rank: 8}
family:
  model: {length: 2}
umls:
  model: {rank: 16}
