_target_: optuna.samplers.NSGAIISampler
seed: 0  # a second run proposes the same trials, and so skips the finished ones; null: unseeded
population_size: 50  # trials per generation
