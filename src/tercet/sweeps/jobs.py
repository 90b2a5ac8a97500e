"""Assigns a directory to each job of a sweep, runs a job, and records its failure."""

import json
import secrets
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.utils import env_override

from tercet.common.errors import TercetError
from tercet.common.files import write_atomically
from tercet.common.fingerprints import get_file_stamp
from tercet.graph.graph import SplitMethod
from tercet.pipeline.run_directory import (
    BEST_CHECKPOINT,
    LAST_CHECKPOINT,
    RESULTS_FILE,
    lock_output_directory,
)
from tercet.pipeline.train import run_training
from tercet.results.file import format_summary, read_results
from tercet.sweeps.identity import compute_config_digest, compute_contents_digest, find_input_files

JOB_FILE = "job.json"
_ERROR_FILE = "error.txt"


@dataclass
class Job:
    directory: Path
    label: str
    overrides: list[str]
    config: dict[str, Any]

    @property
    def is_finished(self) -> bool:
        return (self.directory / RESULTS_FILE).exists()

    @property
    def is_pending(self) -> bool:
        """Whether the job has neither results nor a recorded error."""
        return not self.is_finished and not self.read_error()

    def read_error(self) -> str | None:
        """Return the recorded error message, without its traceback."""
        path = self.directory / _ERROR_FILE
        return path.read_text("utf-8").partition("\n\n")[0].strip() if path.exists() else None

    def write_error(self, message: str) -> None:
        _write_text(self.directory / _ERROR_FILE, message)

    def clear_error(self) -> None:
        (self.directory / _ERROR_FILE).unlink(missing_ok=True)


class _JobKey(NamedTuple):
    config_digest: str
    contents_digest: str


class _Assignment(NamedTuple):
    directory: Path
    wandb_run_id: str


class JobDirectories:
    """Maps each job to the directory of the job with the same config and input files, if any."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.split_method: SplitMethod = "hash"  # new jobs use the method of the stored jobs
        self._free_numbers = (number for number in count() if not (root / str(number)).exists())
        self._assignments: dict[_JobKey, _Assignment] = {}
        for record_path in sorted(root.rglob(JOB_FILE)):
            try:
                self._register_stored_job(record_path.parent)
            except OSError, ValueError, KeyError, TypeError:
                print(f"Note: {record_path.parent} is damaged, and is ignored.", file=sys.stderr)

    def _register_stored_job(self, directory: Path) -> None:
        record = json.loads((directory / JOB_FILE).read_bytes())
        key = _JobKey(record["options"], record["files"])
        if (directory / RESULTS_FILE).exists():
            config = read_results(directory)["config"]
            if compute_config_digest(config) != key.config_digest:
                return  # the run was resumed outside the sweep, with another config
        self._assignments[key] = _Assignment(directory, record["id"])
        if record.get("split_method") != "hash":
            self.split_method = "permutation"

    def assign_job(
        self,
        config: dict[str, Any],
        overrides: list[str],
        label: str,
        format_directory_name: Callable[[int], str],
    ) -> Job:
        """Return the job for `config`, and write its record unless it is finished.

        `format_directory_name` maps a job number to the name of a new directory.
        """
        input_files = find_input_files(config)
        key = _JobKey(compute_config_digest(config), compute_contents_digest(input_files))
        if key not in self._assignments:
            directory = self._allocate_directory(format_directory_name)
            self._assignments[key] = _Assignment(directory, secrets.token_hex(8))
        assignment = self._assignments[key]
        job = Job(assignment.directory, label, overrides, config)
        if not job.is_finished:
            record = {
                "label": label,
                "overrides": overrides,
                "id": assignment.wandb_run_id,
                "stamps": {
                    str(path): get_file_stamp(path) for path in chain(*input_files.values())
                },
                "split_method": self.split_method,
                "options": key.config_digest,
                "files": key.contents_digest,
            }
            _write_text(assignment.directory / JOB_FILE, json.dumps(record, indent=1))
        return job

    def _allocate_directory(self, format_directory_name: Callable[[int], str]) -> Path:
        number = next(self._free_numbers)
        directory = self.root / format_directory_name(number)
        while directory.exists():
            directory = directory.with_name(f"{directory.name}-{number}")
        return directory


def run_job(config: dict[str, Any], job_directory: Path) -> None:
    """Train, or resume from the `last.ckpt` of an earlier attempt."""
    record = json.loads((job_directory / JOB_FILE).read_bytes())
    last_checkpoint = job_directory / LAST_CHECKPOINT
    with lock_output_directory(job_directory, str(last_checkpoint)):
        if (job_directory / RESULTS_FILE).exists():
            return
        # An attempt that was stopped during testing has already written this file.
        (job_directory / BEST_CHECKPOINT).unlink(missing_ok=True)
    if last_checkpoint.exists():
        config = config | {"resume": str(last_checkpoint)}
    print(f"Job {job_directory.name}: {record['label']}", flush=True)
    for path, expected_stamp in record["stamps"].items():
        if not Path(path).exists() or list(get_file_stamp(Path(path))) != expected_stamp:
            raise TercetError(f"{path} changed while the sweep ran. Run the sweep again.")
    run_name = record["label"] or f"{config['model']['name']}-{config['data']['name']}"
    with env_override({"WANDB_NAME": run_name, "WANDB_RUN_ID": record["id"]}):
        run_training(config, job_directory, split_method=record.get("split_method", "permutation"))
    print(f"{format_summary(read_results(job_directory))}\nSaved in {job_directory}\n", flush=True)


@contextmanager
def record_failure(job_directory: Path) -> Iterator[None]:
    """Suppress an exception from the block, print it, and write it to the job's error.txt."""
    try:
        yield
    except Exception as error:
        is_expected = isinstance(error, TercetError)
        message = str(error) if is_expected else f"{error!r}\n\n{traceback.format_exc()}"
        print(f"Error in job {job_directory.name}: {message}", file=sys.stderr, flush=True)
        _write_text(job_directory / _ERROR_FILE, message)


def _write_text(path: Path, text: str) -> None:
    with write_atomically(path) as stream:
        stream.write(f"{text}\n".encode())
