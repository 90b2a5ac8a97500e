"""Finds the runs under a set of directories."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from tercet.common.errors import TercetError
from tercet.config.canonical import canonicalize_config
from tercet.config.composition import flatten_config
from tercet.reports.options import OptionValue, extract_options
from tercet.reports.schema import RunDetails, RunSummary, parse_results
from tercet.reports.text import escape_unprintable
from tercet.results.objective import is_validation_filtered_by_test, recover_validation_mrr

_RESULTS_FILE, _SWEEP_FILE = "results.json", "multirun.yaml"
_JOB_FILE, _ERROR_FILE = "job.json", "error.txt"


class ExcludedRun(NamedTuple):
    name: str
    reason: str


@dataclass(eq=False)
class Run:
    """A finished run."""

    name: str
    directory: Path
    summary: RunSummary

    @cached_property
    def config(self) -> dict[str, Any]:
        """The canonical config, by dotted key."""
        return flatten_config(canonicalize_config(self.summary.config))

    @cached_property
    def tasks(self) -> tuple[str, ...]:
        """The evaluated tasks. The config does not list them if it has `tasks: null`."""
        return tuple(sorted(map(str, self.summary.protocol.get("tasks") or ())))

    @cached_property
    def options(self) -> dict[str, OptionValue]:
        """The options that define the run's setting. They do not include the seed."""
        return extract_options(self.config) | {"tasks": ",".join(self.tasks)}

    @cached_property
    def metrics(self) -> dict[str, float]:
        metrics = {name: value for name, value in self.summary.metrics.items() if value is not None}
        if "val/mrr" in metrics and is_validation_filtered_by_test(self.summary.protocol):
            metrics |= recover_validation_mrr(self.summary.protocol, self.details.history)
        return metrics

    @cached_property
    def details(self) -> RunDetails:
        return parse_results(RunDetails, self.directory / _RESULTS_FILE)

    @property
    def is_evaluation_only(self) -> bool:
        """Whether `evaluate` wrote this run, from the checkpoint of another run."""
        return "checkpoint" in self.config

    @property
    def seconds(self) -> float | None:
        wall_seconds = self.summary.cost.get("wall_s")
        if not self.config.get("resume"):
            return wall_seconds
        # The wall time restarts when a run is resumed, but the history covers all epochs.
        epoch_seconds = sum(
            epoch.get(key) or 0
            for epoch in self.details.history
            for key in ("train/seconds", "val/seconds")
        )
        return max(wall_seconds or 0, epoch_seconds)

    @property
    def modification_time(self) -> int:
        return (self.directory / _RESULTS_FILE).stat().st_mtime_ns


def find_runs(roots: Sequence[Path]) -> tuple[list[Run], list[ExcludedRun]]:
    """Return the finished runs under `roots`, and the unfinished or unreadable ones.

    A run's name is its path relative to the common parent of `roots`.
    """
    root_directories = [_resolve_root(root.expanduser()) for root in roots]
    common_parent = Path(os.path.commonpath(root_directories))
    runs, excluded_runs = [], []
    for directory, file_names in _walk_directories(root_directories):
        relative_path = directory.relative_to(common_parent).as_posix()
        name = escape_unprintable(directory.name if directory == common_parent else relative_path)
        if _RESULTS_FILE in file_names:
            try:
                summary = parse_results(RunSummary, directory / _RESULTS_FILE)
                runs.append(Run(name, directory, summary))
            except TercetError as error:
                message = str(error).replace(f"{directory}{os.sep}", "")
                excluded_runs.append(ExcludedRun(name, message))
        elif reason := _explain_missing_results(directory, file_names):
            excluded_runs.append(ExcludedRun(name + _format_job_label(directory), reason))
    return runs, excluded_runs


def _resolve_root(root: Path) -> Path:
    if not root.exists():
        raise TercetError(f"Directory {root} does not exist.")
    if not root.is_dir() and root.name != _RESULTS_FILE:
        raise TercetError(f"{root} is a file. RUNS must be directories; -o sets the output file.")
    return Path(os.path.normpath((root if root.is_dir() else root.parent).absolute()))


def _walk_directories(roots: Sequence[Path]) -> Iterator[tuple[Path, list[str]]]:
    """Yield each directory with its file names, once even if links or `roots` overlap."""
    visited = set[Path]()
    for root in roots:
        for directory, child_names, file_names in os.walk(root, followlinks=True):
            if (real_path := Path(directory).resolve()) in visited:
                child_names.clear()
                continue
            visited.add(real_path)
            child_names[:] = sorted(
                (name for name in child_names if not name.startswith(".") and name != "wandb"),
                key=lambda name: name.zfill(20) if name.isdecimal() else name,  # 2 before 10
            )
            yield Path(directory), file_names


def _explain_missing_results(directory: Path, file_names: list[str]) -> str | None:
    """Return why a run has no results file, or None if `directory` is not a run."""
    if _ERROR_FILE in file_names and _JOB_FILE in file_names:
        lines = _read_text_or_empty(directory / _ERROR_FILE).strip().splitlines()
        return escape_unprintable(f"failed: {lines[-1] if lines else ''}")
    if "last.ckpt" in file_names:
        return "unfinished: it is running or was stopped; resume it from last.ckpt"
    is_sweep_job = directory.name.isdecimal() and (directory.parent / _SWEEP_FILE).exists()
    has_run_files = any(name in file_names for name in (".lock", "best.ckpt", _JOB_FILE))
    if is_sweep_job or (has_run_files and _SWEEP_FILE not in file_names):
        return "no results: it failed, was stopped or has not started training"
    return None


def _format_job_label(directory: Path) -> str:
    """Return a sweep job's swept overrides in parentheses, or "" for any other directory."""
    try:
        label = json.loads(_read_text_or_empty(directory / _JOB_FILE))["label"]
    except ValueError, LookupError, TypeError:
        return ""
    return escape_unprintable(f" ({label})")


def _read_text_or_empty(path: Path) -> str:
    try:
        return path.read_text("utf-8", "replace")
    except OSError:
        return ""
