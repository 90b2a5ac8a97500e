# A search for the highest validation score. Needs the `optuna` extra.
defaults:
  - sampler: tpe  # or random, grid, nsgaii, cmaes
  - _self_
n_trials: 20  # in the study, including those that `storage` already holds
n_jobs: 2  # trials proposed at once, which a launcher may run concurrently
storage: null  # a database URL such as sqlite:///study.db; null: in memory
study_name: null  # null: derived from the search space and the fixed overrides
direction: maximize  # the only value: every validation score is higher for a better model
params: null  # the search space, as OPTION: choice(...), range(...) or interval(...)
