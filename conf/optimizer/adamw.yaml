# PyTorch's AdamW. Like any PyTorch optimizer it uses dense gradients, so a step costs as much as
# the whole model. Further keys are arguments of the class.
_target_: torch.optim.AdamW
name: adamw
lr: 0.01
lr_decay: 1.0
weight_decay: 0.01
