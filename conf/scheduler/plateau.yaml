_target_: torch.optim.lr_scheduler.ReduceLROnPlateau
name: plateau
monitor: null  # null: the validation metric that selects the best epoch
mode: max
factor: 0.5
patience: 3
