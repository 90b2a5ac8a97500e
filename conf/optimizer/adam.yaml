# Row-wise Adam.
defaults: [adagrad, _self_]
_target_: tercet.training.RowAdam
name: adam
lr: 0.01
