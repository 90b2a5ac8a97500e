# Writes event files under RUN/tensorboard. It needs the `tensorboard` extra.
_target_: pytorch_lightning.loggers.TensorBoardLogger
name: tensorboard
save_dir: null  # null: the run's directory
default_hp_metric: false
