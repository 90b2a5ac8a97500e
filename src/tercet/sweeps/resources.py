"""Divides the CPU cores and GPUs of a machine among concurrent jobs."""

import multiprocessing
import os
from dataclasses import dataclass
from functools import cache
from itertools import batched
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from joblib import cpu_count, effective_n_jobs

from tercet.sweeps.jobs import Job


@dataclass(frozen=True)
class ResourceAllocation:
    concurrent_jobs: int = 1  # per machine
    threads_per_job: int | None = None
    gpu_groups: tuple[tuple[str, ...], ...] = ()  # the device ids of each worker

    def limit_process(self, shared_directory: Path) -> None:
        """Restrict the current process to its resources. Call this before CUDA is initialized."""
        if self.threads_per_job:
            torch.set_num_threads(min(self.threads_per_job, torch.get_num_threads()))
        if self.concurrent_jobs > 1:
            # joblib sets its own start method, which the ranks of a job would not recognize.
            multiprocessing.set_start_method("spawn", force=True)
        if self.gpu_groups:
            worker_index, _ = _acquire_worker_index(shared_directory)
            device_ids = self.gpu_groups[worker_index % len(self.gpu_groups)]
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(device_ids)


def allocate_resources(launcher: Any, n_jobs: int | None, jobs: list[Job]) -> ResourceAllocation:
    """Return the resources of each of `jobs` under a Hydra `launcher`.

    `n_jobs` is the joblib launcher's option, or None for other launchers. The value -1 is resolved
    to one job per group of `trainer.devices` GPUs or cores, and is written back to `launcher`.
    """
    launcher_type = type(launcher).__name__
    if launcher_type == "SlurmLauncher":
        return ResourceAllocation(threads_per_job=launcher.params["cpus_per_task"])
    if launcher_type not in ("JoblibLauncher", "LocalLauncher"):
        return ResourceAllocation()
    trainers = [job.config["trainer"] for job in jobs]
    device_counts = [trainer["devices"] for trainer in trainers]
    devices_per_job = max([1, *(count for count in device_counts if isinstance(count, int))])
    is_cpu_only = all(trainer["accelerator"] == "cpu" for trainer in trainers)
    gpu_groups = () if is_cpu_only else _group_gpus(devices_per_job)
    if n_jobs is None:
        concurrent_jobs = len(jobs)  # submitit starts all local jobs at once
    else:
        capacity = len(gpu_groups) or max(1, cpu_count() // devices_per_job)
        concurrent_jobs = capacity if n_jobs == -1 else effective_n_jobs(n_jobs)
        launcher.joblib["n_jobs"] = concurrent_jobs
    if concurrent_jobs <= 1:
        return ResourceAllocation()
    return ResourceAllocation(concurrent_jobs, max(1, cpu_count() // concurrent_jobs), gpu_groups)


def _group_gpus(group_size: int) -> tuple[tuple[str, ...], ...]:
    """Partition the ids of the visible GPUs into groups, dropping any remainder."""
    gpu_count = torch.cuda.device_count()
    if visible_devices := os.environ.get("CUDA_VISIBLE_DEVICES"):
        device_ids = visible_devices.split(",")[:gpu_count]
    else:
        device_ids = list(map(str, range(gpu_count)))
    groups = batched(device_ids, group_size, strict=False)
    return tuple(group for group in groups if len(group) == group_size)


@cache
def _acquire_worker_index(shared_directory: Path) -> tuple[int, Any]:
    """Return the lowest index that no live worker holds, and its lock, which the cache retains."""
    worker_index = 0
    while True:
        lock = FileLock(shared_directory / f"worker-{worker_index}.lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            worker_index += 1
        else:
            return worker_index, lock
