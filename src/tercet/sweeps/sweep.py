"""Runs a sweep: a grid or a search proposes jobs, and Hydra's launcher runs the unfinished ones."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any

from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from tercet.common.errors import TercetError
from tercet.config.composition import build_missing_extra_error, resolve_config
from tercet.pipeline.run_directory import lock_output_directory
from tercet.pipeline.trainer import get_launcher_rank
from tercet.sweeps.callbacks import HydraCallbacks
from tercet.sweeps.dispatcher import Dispatcher, JobTask
from tercet.sweeps.grid import Grid
from tercet.sweeps.identity import compute_contents_digest, find_input_files

# These need the `optuna` extra.
lazy from tercet.sweeps.search import Search, SearchSettings
lazy from tercet.sweeps.search_space import SearchSpace

_SHARED_DIRECTORY_PREFIX = ".shared-"


def run_sweep(grid: Grid) -> None:
    """Run every job and print its status. Raises TercetError at the end if any job failed."""
    if get_launcher_rank() is not None:
        raise TercetError(
            "Under torchrun each process would run the whole sweep. Start it without torchrun: "
            "trainer=ddp starts each job's processes."
        )
    config = grid.config
    sweep_directory = Path(config.hydra.sweep.dir).absolute()
    is_search = "sampler" in config.hydra.sweeper
    if is_search and find_spec("optuna") is None:
        raise build_missing_extra_error("optuna")
    with (
        lock_output_directory(sweep_directory),
        _create_shared_directory(sweep_directory) as shared_directory,
        _preserve_sweep_files(sweep_directory),
    ):
        default_group = f"{sweep_directory.parent.name}/{sweep_directory.name}"
        task = JobTask(shared_directory, os.environ.get("WANDB_RUN_GROUP") or default_group)
        callbacks: Any = HydraCallbacks(config)
        context = HydraContext(grid.loader, callbacks)
        callbacks.on_multirun_start(config=config, config_name=grid.config_name)
        launcher = Plugins.instance().instantiate_launcher(context, task, config)
        dispatcher = Dispatcher(grid, sweep_directory, launcher, task)
        if is_search:
            _run_search(grid, dispatcher)
        else:
            _run_grid(config, dispatcher, context)
        callbacks.on_multirun_end(config=config, config_name=grid.config_name)
    dispatcher.report_outcomes()


def _run_search(grid: Grid, dispatcher: Dispatcher) -> None:
    settings = SearchSettings.parse(resolve_config(grid.config.hydra.sweeper), "hydra.sweeper.")
    search = Search(settings, SearchSpace.parse(grid.overrides), dispatcher.sweep_directory)
    config = resolve_config(OmegaConf.masked_copy(grid.config, [*grid.config.keys() - {"hydra"}]))
    search.require_same_inputs(compute_contents_digest(find_input_files(config)))
    search.run_trials(dispatcher.score_jobs)


def _run_grid(config: DictConfig, dispatcher: Dispatcher, context: HydraContext) -> None:
    sweeper: Any = Plugins.instance().instantiate_sweeper(
        hydra_context=context, task_function=dispatcher.task, config=config
    )
    sweeper.launcher = dispatcher
    sweeper.validate_batch_is_legal = lambda batch: None  # the dispatcher composes each job
    sweeper.sweep(list(config.hydra.overrides.task))


@contextmanager
def _create_shared_directory(sweep_directory: Path) -> Iterator[Path]:
    """Create a temporary directory for the jobs' cache and locks.

    It is inside `sweep_directory`, which all nodes of a cluster can access.
    """
    for stale_directory in sweep_directory.glob(f"{_SHARED_DIRECTORY_PREFIX}*"):
        shutil.rmtree(stale_directory, ignore_errors=True)
    with tempfile.TemporaryDirectory(
        prefix=_SHARED_DIRECTORY_PREFIX, dir=sweep_directory, ignore_cleanup_errors=True
    ) as name:
        yield Path(name)


@contextmanager
def _preserve_sweep_files(sweep_directory: Path) -> Iterator[None]:
    """If the block changes a file of an earlier sweep, save the original as NAME.NUMBER.yaml."""
    paths = sweep_directory / "multirun.yaml", sweep_directory / "optimization_results.yaml"
    original_contents = {path: path.read_bytes() for path in paths if path.exists()}
    try:
        yield
    finally:
        for path, content in original_contents.items():
            if path.read_bytes() != content:
                backups = (path.with_suffix(f".{number}.yaml") for number in count(1))
                next(backup for backup in backups if not backup.exists()).write_bytes(content)
