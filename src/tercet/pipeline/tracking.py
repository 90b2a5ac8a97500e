"""A run's loggers. Weights & Biases never prompts, and without a key it stays offline."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from pytorch_lightning.loggers import Logger, WandbLogger
from pytorch_lightning.loggers.logger import DummyLogger
lazy import wandb

from tercet.common.errors import TercetError
from tercet.config.canonical import TARGET_KEY
from tercet.config.components import build_loggers, uses_wandb_run
from tercet.config.settings import LoggerSettings
from tercet.evaluation.task import Report
from tercet.pipeline.trainer import get_launcher_rank

_MAX_TABLE_ROWS = 200_000  # wandb's limit; results.json has them all


@contextmanager
def open_loggers(
    settings: LoggerSettings, config: dict[str, Any], output_directory: Path
) -> Iterator[list[Logger]]:
    if not uses_wandb_run(settings):
        yield build_loggers(settings, output_directory)
    elif get_launcher_rank():
        yield [DummyLogger()]  # callbacks may require a logger in every process
    else:
        with _open_wandb_run(settings, config, output_directory) as run:
            yield [WandbLogger(experiment=run)]


@contextmanager
def _open_wandb_run(
    settings: LoggerSettings, config: dict[str, Any], output_directory: Path
) -> Iterator[Any]:
    extra_arguments = {k: v for k, v in (settings.model_extra or {}).items() if k != TARGET_KEY}
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")

    # A sweep sets these for each job. wandb itself would read them only for a process's first.
    name, group, run_id = map(os.environ.get, ("WANDB_NAME", "WANDB_RUN_GROUP", "WANDB_RUN_ID"))
    try:
        mode = select_mode(settings)
        run = wandb.init(
            project=settings.project,
            entity=settings.entity,
            name=name or f"{config['model']['name']}-{config['data']['name']}",
            group=extra_arguments.pop("group", group),
            id=run_id,
            resume="allow" if run_id and mode in ("online", "shared") else None,
            config=config,
            dir=output_directory,
            mode=mode,
            reinit="create_new",
            settings=wandb.Settings(silent=True, console="off"),
            **extra_arguments,
        )
    except wandb.Error as error:
        raise TercetError(f"wandb could not start: {error} Set logger.mode=offline.") from None
    has_failed = True
    try:
        # Tables wait there until they are synced, so an offline run's directory must hold it.
        with patch.dict(os.environ, {"WANDB_DATA_DIR": str(output_directory.resolve() / "wandb")}):
            yield run
        has_failed = False
    finally:
        run.finish(exit_code=int(has_failed))


def log_config(loggers: Sequence[Logger], config: dict[str, Any]) -> None:
    for logger in loggers:
        if not isinstance(logger, WandbLogger):  # which got it at initialization
            logger.log_hyperparams(config)


def log_report(loggers: Sequence[Logger], report: Report, step: int) -> None:
    """Log all final metrics in one row. wandb also gets a table of each relation's."""
    for logger in loggers:
        logger.log_metrics(report.metrics, step=step)
        if isinstance(logger, WandbLogger):
            _log_relation_table(logger, report, step)
        logger.finalize("success")


def _log_relation_table(logger: WandbLogger, report: Report, step: int) -> None:
    columns = sorted({name for metrics in report.per_relation.values() for name in metrics})
    rows = [
        [relation, *map(metrics.get, columns)] for relation, metrics in report.per_relation.items()
    ]
    if rows:
        logger.log_table("per_relation", ["relation", *columns], rows[:_MAX_TABLE_ROWS], step=step)


def select_mode(settings: LoggerSettings) -> Any:
    """The `mode` for `wandb.init`. It uploads only if wandb's own settings allow it."""
    if settings.mode == "offline":
        return "offline"
    # These combine WANDB_MODE with the files that `wandb offline` and `wandb disabled` write.
    wandb_mode = wandb.setup(wandb.Settings(silent=True)).settings.mode
    if wandb_mode in ("offline", "dryrun", "disabled"):
        if settings.mode == "online":
            raise TercetError(
                f"logger.mode=online conflicts with wandb's mode {wandb_mode!r}. "
                "Run `wandb online` and unset WANDB_MODE, or set logger.mode=auto."
            )
        return wandb_mode
    if _has_credentials():
        return wandb_mode
    if settings.mode == "online":
        raise TercetError("logger.mode=online needs a key: run `wandb login` or set WANDB_API_KEY.")
    return "offline"


def _has_credentials() -> bool:
    if wandb.run is not None:  # the caller's own run, during which `wandb.login` returns False
        return not (wandb.run.offline or wandb.run.disabled)
    return wandb.login(prompt=False, verify=False)
