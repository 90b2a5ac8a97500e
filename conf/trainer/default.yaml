# Add any other argument of Lightning's Trainer, as in +trainer.gradient_clip_val=1.
max_epochs: 100
patience: 10  # early stopping: epochs without a better validation metric; null: never stop early
accelerator: auto  # cpu or cuda; auto: cuda if available
devices: 1  # processes, one per GPU
num_nodes: 1  # above 1, start the processes with torchrun
precision: 32-true  # bf16-mixed trains in bfloat16; evaluation is always float32
memory_mb: 512  # the budget for a step's activations; a batch that exceeds it is processed in chunks
progress: true  # show a progress bar
