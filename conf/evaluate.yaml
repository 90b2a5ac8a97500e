defaults:
  - _self_
  - _hydra
  - trainer: default
  - logger: local
  - callbacks: none

checkpoint: null  # RUN/best.ckpt
test_path: null  # a file of triples over the same names, in place of the test split
imports: []  # modules that define your own models

# Null keeps what the checkpoint's config says.
tasks: null
data:
  _target_: null  # the run's own datamodule, if it had one: a checkpoint's is never imported
  path: null  # where the data is now
  nodes: null  # where its node table is now
  inference_path: null  # a graph of new entities to test an inductive model on
evaluation:
  memory_mb: null
  relations: null
  candidates: null
  candidates_path: null
  candidate_type: null
