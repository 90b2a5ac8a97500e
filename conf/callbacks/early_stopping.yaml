# Replaces the early stopping of trainer.patience.
early_stopping:
  _target_: pytorch_lightning.callbacks.EarlyStopping
  monitor: val/mrr
  mode: max
  patience: 10
  min_delta: 0.0
