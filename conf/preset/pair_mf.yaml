general:
  data: {batch_size: 2048}
  loss: {name: logistic}
  negatives: {name: uniform, count: 1, shared_by: 1, side: tail}
  optimizer: {name: adagrad, lr: 0.1}
  trainer: {max_epochs: 200, patience: null}  # validation drops early, then improves slowly
# Joint as in the paper: formulae also apply to pairs without the premise, and are not corrupted.
nyt: &formulae
  inject: {name: joint, ground: either, corrupt: none}
nyt-zero-shot: *formulae
