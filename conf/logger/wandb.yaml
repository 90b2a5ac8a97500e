# Also log the config and metrics to Weights & Biases.
# Further keys, such as +logger.tags=[a,b], are arguments of `wandb.init`.
_target_: pytorch_lightning.loggers.WandbLogger
name: wandb
project: tercet
entity: null  # your team; null: your default one
# online, offline or auto. auto follows `wandb offline`, `wandb disabled` and WANDB_MODE, and is
# otherwise online if wandb has credentials.
mode: auto
