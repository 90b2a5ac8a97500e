# Yang et al. 2017: one LSTM attends over relations and earlier paths. Each hop past 3 doubles the cost.
defaults: [_paths, _self_]
name: neural_lp
