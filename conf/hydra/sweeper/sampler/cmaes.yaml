# Needs the `cmaes` package.
_target_: optuna.samplers.CmaEsSampler
seed: 0  # a second run proposes the same trials, and so skips the finished ones; null: unseeded
