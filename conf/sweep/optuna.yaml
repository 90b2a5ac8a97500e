# @package _global_
# Search for the best validation score. Needs the `optuna` extra. On the command line, a value
# fixes one of these options, and `choice(...)` or `interval(...)` searches another.
defaults:
  - override /hydra/sweeper: optuna
hydra:
  mode: MULTIRUN
  sweeper:
    n_trials: 32
    n_jobs: 4  # trials proposed at once, which a launcher may run concurrently
    params:
      optimizer.lr: tag(log, interval(0.0003, 0.5))
      optimizer.lr_decay: interval(0.9, 1.0)
      data.batch_size: choice(128, 512, 2048)
