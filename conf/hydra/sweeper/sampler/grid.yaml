# Every combination once, up to n_trials. The search space must have no real interval.
_target_: optuna.samplers.GridSampler
