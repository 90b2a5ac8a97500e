# Add any other argument of the class with +hydra.sweeper.sampler.NAME=VALUE.
_target_: optuna.samplers.TPESampler
seed: 0  # a second run proposes the same trials, and so skips the finished ones; null: unseeded
n_startup_trials: 8  # drawn at random
n_ei_candidates: 24  # candidates compared for each later trial
multivariate: null  # model the options jointly; null: Optuna's default
