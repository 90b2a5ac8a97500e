general:
  model: {dim: 300, reciprocal: true, n3: 0.05, relation_loss: 0.25, init_scale: 0.1}
  rules: {name: mined, effort: 1.5}
  loss: {name: softmax, margin: null}
  negatives: {name: uniform, count: 512, shared_by: 512, side: both, mask_known: false}
  optimizer: {name: adagrad, lr: 0.4}
  trainer: {max_epochs: 60, patience: null}
  evaluation: {sample: 1000}
demo:
  model: {dim: 32}
  rules: {name: mined, effort: 0.05}
  trainer: {max_epochs: 20}
# These two have labelled negatives and descriptive entity names. Based on the bilinear and transe presets.
fb13:
  tasks: [classify]
  model: {embedding: bilinear, facts: 5000000, dim: 100, reciprocal: false, dropout: 0.5, init_scale: 0.3, n3: 0.0, relation_loss: 0.0}
  entities: {name: words}
  loss: {name: logistic}
  negatives: {name: typed, count: 32, side: tail, untyped_share: 0.25}
  optimizer: {name: adagrad, lr: 0.1}
wn11:
  tasks: [classify]
  model: {embedding: transe, facts: null, dim: 100, reciprocal: false, init_scale: 0.3, n3: 0.0, relation_loss: 0.0}
  entities: {name: text, words: true, length: 1.0}
  loss: {name: logistic}
  negatives: {name: uniform, count: 64, shared_by: 64, side: either, mask_known: true}
  optimizer: {name: adam, lr: 0.005}
