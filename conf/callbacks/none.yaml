# Select several with callbacks=[lr_monitor,model_checkpoint], or add any Lightning callback with
# +callbacks.NAME._target_=MODULE.CLASS. A run always writes last.ckpt and best.ckpt.
{}
