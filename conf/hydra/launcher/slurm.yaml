# Runs a sweep as one Slurm job array. Needs the `slurm` extra, and hydra.sweep.dir on a shared filesystem.
defaults: [submitit_slurm, _self_]
name: tercet
partition: null  # null: the cluster's default
cpus_per_task: 4  # also the thread count of a job
gpus_per_node: null  # for GPU jobs, set it to trainer.devices
mem_gb: 16
timeout_min: 240
max_num_timeout: 10  # maximum requeues after timeout_min; a requeued job resumes from last.ckpt
array_parallelism: 64  # concurrent jobs
