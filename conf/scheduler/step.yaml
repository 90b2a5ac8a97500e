_target_: torch.optim.lr_scheduler.StepLR
name: step
interval: epoch  # or step
step_size: 10
gamma: 0.5
