# Keeps further checkpoints, in `checkpoints` under the directory of the logger or the run.
model_checkpoint:
  _target_: pytorch_lightning.callbacks.ModelCheckpoint
  monitor: val/mrr
  mode: max
  save_top_k: 1
