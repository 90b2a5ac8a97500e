"""Passes a sweep's unfinished jobs to Hydra's launcher, and collects their outcomes."""

import os
from collections.abc import Sequence
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.utils import JobReturn, JobStatus, env_override
from omegaconf import DictConfig, OmegaConf, read_write

from tercet.common.cache import use_sweep_cache
from tercet.common.errors import TercetError
from tercet.config.composition import resolve_config
from tercet.config.resuming import build_resume_config
from tercet.results.file import read_results
from tercet.results.objective import get_validation_metrics
from tercet.sweeps.grid import ComposedJob, Grid
from tercet.sweeps.jobs import Job, JobDirectories, record_failure, run_job
from tercet.sweeps.resources import ResourceAllocation, allocate_resources

# This needs the `slurm` extra.
lazy from tercet.sweeps.slurm import run_job_array


@dataclass
class JobTask:
    """The task function that the launcher calls for each job, possibly on another machine."""

    shared_directory: Path
    wandb_group: str
    resources: ResourceAllocation = field(default_factory=ResourceAllocation)

    def __call__(self, config: DictConfig) -> None:
        hydra = HydraConfig.get()
        job_directory = Path(hydra.runtime.output_dir)
        with record_failure(job_directory):
            self.resources.limit_process(self.shared_directory)
            job_config = build_resume_config(resolve_config(config), list(hydra.overrides.task))
            if self.resources.concurrent_jobs > 1:
                job_config["trainer"]["progress"] = False  # the bars would overwrite each other
            with (
                use_sweep_cache(self.shared_directory),
                env_override({"WANDB_RUN_GROUP": self.wandb_group}),
            ):
                run_job(job_config, job_directory)


class Dispatcher:
    """Wraps `launcher`, and skips the jobs that are finished or are duplicates."""

    def __init__(self, grid: Grid, sweep_directory: Path, launcher: Any, task: JobTask) -> None:
        self.grid, self.launcher, self.task = grid, launcher, task
        self.sweep_directory = sweep_directory
        self._job_directories = JobDirectories(sweep_directory)
        self._jobs: dict[Path, Job] = {}
        self._skipped_directories: set[Path] = set()
        self._search_metric: str | None = None
        self._scoring_errors: dict[Path, str] = {}  # of finished jobs without `_search_metric`

    def launch(self, batch: Sequence[Sequence[str]], initial_job_idx: int) -> list[JobReturn]:
        """Implement Hydra's `Launcher.launch`.

        Every job is returned as completed, so that the sweeper continues after a failure.
        `report_outcomes` raises for the failures.
        """
        jobs = self._run_batch(batch)
        return [JobReturn(job.overrides, status=JobStatus.COMPLETED) for job in jobs]

    def score_jobs(self, batch: Sequence[Sequence[str]]) -> list[float | None]:
        """Run the jobs, and return each one's validation score, or None if it has none."""
        return [self._read_score(job) for job in self._run_batch(batch)]

    def report_outcomes(self) -> None:
        """Print the status of every job. Raises TercetError if any job failed."""
        print(f"Jobs in {self.sweep_directory}:")
        failures, scores = [], {}
        for directory, job in self._jobs.items():
            name = os.path.relpath(directory, self.sweep_directory)
            if job.is_finished and directory not in self._scoring_errors:
                metrics = get_validation_metrics(read_results(directory))
                metric = self._search_metric or next(iter(metrics))
                scores[f"{name}  {job.label}"] = metrics[metric]
                status = "skipped" if directory in self._skipped_directories else "done"
                print(f"  {name:>3}  {status:8} {metric} {metrics[metric]:.4f}  {job.label}")
            else:
                reason = (
                    self._scoring_errors.get(directory)
                    or job.read_error()
                    or "It ended without a result or an error message."
                )
                failures.append(f"\n  {name}  {job.label}: {reason}")
                print(f"  {name:>3}  {'failed':8} {job.label}")
        if self._search_metric and scores:
            print(f"Best by {self._search_metric}: {max(scores, key=scores.__getitem__)}")
        if failures:
            raise TercetError(
                f"{len(failures)} of {len(self._jobs)} jobs failed.{''.join(failures)}\n"
                f"Repeat the command with hydra.sweep.dir={self.sweep_directory} to retry them."
            )

    def _run_batch(self, batch: Sequence[Sequence[str]]) -> list[Job]:
        # All jobs are composed first, so that an invalid override creates no job directory.
        composed_jobs = [self.grid.compose_job(overrides) for overrides in batch]
        jobs = [self._assign_directory(composed_job) for composed_job in composed_jobs]
        unfinished_jobs = []
        for job in jobs:
            if self._jobs.setdefault(job.directory, job) is not job:
                continue  # an earlier job has the same config
            if job.is_finished:
                self._skipped_directories.add(job.directory)
            else:
                job.clear_error()
                unfinished_jobs.append(job)
        if unfinished_jobs:
            n_jobs = self.grid.config.hydra.launcher.get("n_jobs")
            self.task.resources = allocate_resources(self.launcher, n_jobs, unfinished_jobs)
            self._launch_jobs(unfinished_jobs)
        return jobs

    def _assign_directory(self, composed_job: ComposedJob) -> Job:
        overrides, config = composed_job

        def format_directory_name(job_number: int) -> str:
            with read_write(config.hydra):
                config.hydra.job.num = config.hydra.job.id = job_number
            return str(config.hydra.sweep.subdir)

        HydraConfig.instance().set_config(config)
        task_config = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
        job_config = build_resume_config(resolve_config(task_config), overrides)
        label = self.grid.format_label(overrides)
        return self._job_directories.assign_job(job_config, overrides, label, format_directory_name)

    def _launch_jobs(self, jobs: list[Job]) -> None:
        batch = [[*job.overrides, _format_directory_override(job.directory)] for job in jobs]
        first_job_index = len(self._jobs) - len(jobs)
        if type(self.launcher).__name__ in ("SlurmLauncher", "LocalLauncher"):
            errors = run_job_array(self.launcher, batch, first_job_index)
            for job, error in zip(jobs, errors, strict=True):
                if error and job.is_pending:
                    job.write_error(error)
            return
        try:
            self.launcher.launch(batch, initial_job_idx=first_job_index)
        except BrokenProcessPool:
            self._retry_after_killed_worker(jobs)

    def _retry_after_killed_worker(self, jobs: list[Job]) -> None:
        """joblib terminates all workers if one is killed, without telling which one it was.

        Each job that was running is retried separately, and then the queued jobs together.
        """
        if len(jobs) == 1:
            jobs[0].write_error("Its process was killed, possibly because it ran out of memory.")
            return
        pending_jobs = [job for job in jobs if job.is_pending]
        running_count = self.task.resources.concurrent_jobs
        for job in pending_jobs[:running_count]:
            self._launch_jobs([job])
        if queued_jobs := pending_jobs[running_count:]:
            self._launch_jobs(queued_jobs)

    def _read_score(self, job: Job) -> float | None:
        """The first finished job determines the metric of the search."""
        if not job.is_finished:
            return None
        metrics = get_validation_metrics(read_results(job.directory))
        self._search_metric = self._search_metric or next(iter(metrics), None)
        if self._search_metric in metrics:
            return metrics[self._search_metric]
        self._scoring_errors[job.directory] = (
            f"It has no {self._search_metric}, by which the trials are compared. "
            "Set evaluation.select and tasks so that all trials report the same metric."
        )
        return None


def _format_directory_override(job_directory: Path) -> str:
    return f"hydra.sweep.subdir={QuotedString(str(job_directory), Quote.single).with_quotes()}"
