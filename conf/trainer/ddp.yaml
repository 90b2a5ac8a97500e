# Data parallelism: each process trains on separate batches, and the processes exchange gradient rows.
defaults: [default, _self_]
devices: 2
