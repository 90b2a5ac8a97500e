"""Lightning's Trainer as a run configures it, and the processes in which it runs."""

import logging
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

from lightning_fabric.utilities.warnings import PossibleUserWarning
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint, ProgressBar
from pytorch_lightning.plugins.environments import LightningEnvironment, TorchElasticEnvironment

from tercet.common.errors import TercetError
from tercet.common.memory import reuse_freed_memory
from tercet.common.progress import show_progress
from tercet.config.components import build_trainer_arguments
from tercet.config.settings import TrainerSettings
from tercet.pipeline.processes import run_in_processes
from tercet.pipeline.progress import StageProgressBar
from tercet.pipeline.sigterm_guard import SigtermHandlerGuard
from tercet.serving.checkpoint import CheckpointIO
from tercet.training.distributed import RowExchangeStrategy

_SILENCED_LOG_LEVELS = {
    "pytorch_lightning": logging.ERROR,
    "lightning_fabric": logging.ERROR,
    # These print only when the user asks for them.
    "pytorch_lightning.profilers": logging.INFO,
    "pytorch_lightning.callbacks": logging.INFO,
}


def build_trainer(
    settings: TrainerSettings,
    callbacks: Sequence[Callback] = (),
    progress_metric: str | None = None,
    **arguments: Any,
) -> Trainer:
    """`arguments` replace the run's defaults, and the user's `+trainer.ARGUMENT=` replace both."""
    is_single_process = settings.devices * settings.num_nodes == 1
    # An explicit environment keeps Lightning from taking ranks from a surrounding Slurm or MPI job.
    environment = LightningEnvironment() if is_single_process else TorchElasticEnvironment()
    arguments |= build_trainer_arguments(settings)
    callbacks = [*callbacks, *_convert_to_list(arguments.pop("callbacks", None))]
    plugins = [environment, CheckpointIO(), *_convert_to_list(arguments.pop("plugins", None))]
    defaults: dict[str, Any] = {
        "accelerator": settings.device_type,
        "devices": settings.devices,
        "num_nodes": settings.num_nodes,
        "strategy": "auto" if is_single_process else RowExchangeStrategy(),
        "precision": settings.precision,
        "max_epochs": settings.max_epochs,
        "logger": False,
        "num_sanity_val_steps": 0,
        "enable_checkpointing": any(isinstance(callback, Checkpoint) for callback in callbacks),
        "enable_progress_bar": any(isinstance(callback, ProgressBar) for callback in callbacks),
        "enable_model_summary": False,
        "enable_autolog_hparams": False,  # the run logs its whole config
        "inference_mode": False,
    }
    callbacks = [SigtermHandlerGuard(), *callbacks, StageProgressBar(progress_metric)]
    return Trainer(**defaults | arguments, callbacks=callbacks, plugins=plugins)


def _convert_to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] * (value is not None)


@contextmanager
def silence_lightning() -> Iterator[None]:
    """Hide Lightning's banners and tips, which do not apply to a run."""
    previous_levels = {name: logging.getLogger(name).level for name in _SILENCED_LOG_LEVELS}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings(
            "ignore", ".*(LeafSpec|will run with no optimizer|provided during `Trainer`).*"
        )
        try:
            for name, level in _SILENCED_LOG_LEVELS.items():
                logging.getLogger(name).setLevel(level)
            yield
        finally:
            for name, level in previous_levels.items():
                logging.getLogger(name).setLevel(level)


def show_run_progress(settings: TrainerSettings) -> AbstractContextManager[None]:
    return show_progress(settings.progress and not get_launcher_rank())


def get_launcher_rank() -> int | None:
    """This process's rank, if a launcher such as torchrun started it."""
    return int(os.environ["RANK"]) if {"RANK", "LOCAL_RANK"} <= os.environ.keys() else None


@contextmanager
def hide_launcher_environment() -> Iterator[None]:
    """Hide a launcher's variables from a single-process run that precedes the launched one."""
    hidden = {name: os.environ.pop(name) for name in ("RANK", "LOCAL_RANK") if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)


def launch_job(settings: TrainerSettings, job: Callable[..., None], *arguments: Any) -> None:
    """Run `job` in this process, or once in each of `settings.devices` new processes.

    Lightning's launcher would repeat the command line in each process, and so a whole sweep.
    """
    world_size = settings.devices * settings.num_nodes
    if get_launcher_rank() is not None:
        if (process_count := int(os.environ.get("WORLD_SIZE", 1))) != world_size:
            raise TercetError(
                f"The launcher started {process_count} processes, and trainer.devices times "
                f"trainer.num_nodes is {world_size}. Set them to its processes per node and its "
                "nodes."
            )
    elif settings.num_nodes > 1:
        raise TercetError("trainer.num_nodes above 1 needs torchrun to start the processes.")
    elif world_size > 1:
        return run_in_processes(partial(_run_job, job, arguments), world_size, settings.device_type)
    _run_job(job, arguments)


def _run_job(job: Callable[..., None], arguments: tuple[Any, ...]) -> None:
    with silence_lightning(), reuse_freed_memory():
        job(*arguments)
