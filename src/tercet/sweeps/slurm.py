"""Submits a sweep's jobs through submitit, and waits for each of them.

The `launch` method of Hydra's submitit launcher raises at the first lost job, and discards the
handles of the jobs that are still running. The launcher is used here only as the job's callable.
"""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import Any

import submitit
from hydra.core.singleton import Singleton
from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf

from tercet.common.errors import TercetError


def run_job_array(
    launcher: Any, batch: Sequence[Sequence[str]], first_job_index: int
) -> Iterator[str | None]:
    """Run one job per list of overrides. As each ends, in order, yield its error or None."""
    try:
        executor = _build_executor(launcher)
        with executor.batch():
            jobs = [
                executor.submit(
                    launcher,
                    sweep_overrides=list(overrides),
                    job_dir_key="hydra.sweep.dir",
                    job_num=job_index,
                    job_id=str(job_index),
                    singleton_state=Singleton.get_state(),
                )
                for job_index, overrides in enumerate(batch, first_job_index)
            ]
    except RuntimeError as error:
        raise TercetError(f"submitit could not submit the jobs: {error}") from None
    for job in jobs:
        if job.exception() is None:
            yield None
        else:
            yield (
                f"submitit job {job.job_id} ended in state {job.state} without a result. "
                f"Its logs are in {job.paths.folder}."
            )


def _build_executor(launcher: Any) -> submitit.AutoExecutor:
    """An executor with the options in `hydra.launcher`."""
    cluster = "slurm" if type(launcher).__name__ == "SlurmLauncher" else "local"
    common_names = {field.name for field in fields(BaseQueueConf)}
    parameters = {
        name if name in common_names else f"{cluster}_{name}": value
        for name, value in launcher.params.items()
    }
    log_directory = parameters.pop("submitit_folder")
    requeue_limit = f"{cluster}_max_num_timeout"  # the only parameter that the constructor takes
    options = {requeue_limit: parameters.pop(requeue_limit)} if requeue_limit in parameters else {}
    executor = submitit.AutoExecutor(log_directory, cluster, **options)
    executor.update_parameters(**parameters)
    return executor
