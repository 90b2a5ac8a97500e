# Row-wise SGD. It barely moves a product of three small factors (distmult, complex, analogy).
defaults: [adagrad, _self_]
_target_: tercet.training.RowSGD
name: sgd
lr: 5.0  # the loss is a mean: multiply a learning rate for a summed loss by the batch size
