# Runs a sweep's jobs concurrently on this machine. Needs the `joblib` extra.
defaults: [joblib, _self_]
n_jobs: -1  # concurrent jobs; -1: the GPU count (without GPUs, the core count) / trainer.devices
batch_size: 1  # jobs per dispatch to a worker
