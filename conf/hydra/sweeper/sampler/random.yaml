_target_: optuna.samplers.RandomSampler
seed: 0  # a second run proposes the same trials, and so skips the finished ones; null: unseeded
