# Sadeghian et al. 2019: a sum of chains of soft steps, each made by a bidirectional LSTM.
defaults: [_paths, _self_]
name: drum
rank: 3  # chains; on a CPU, up to 8 walk together
