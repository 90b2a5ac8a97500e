_target_: torch.optim.lr_scheduler.CosineAnnealingLR
name: cosine
interval: epoch  # or step
T_max: ${trainer.max_epochs}
eta_min: 0.0
