# No scheduler: only optimizer.lr_decay changes the learning rate.
_target_: null  # any PyTorch scheduler; add its arguments with +scheduler.ARGUMENT=VALUE
name: none
