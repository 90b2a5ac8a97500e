"""The stages that run under a Trainer, in each of a run's processes."""

from typing import Any

from pytorch_lightning import Callback
from pytorch_lightning.callbacks import EarlyStopping

from tercet.config.components import build_callbacks
from tercet.evaluation.task import Report
from tercet.pipeline.callbacks import HistoryRecorder, LastCheckpoint
from tercet.pipeline.reporting import Job, run_test_tasks, save_results
from tercet.pipeline.run_directory import BEST_CHECKPOINT, LAST_CHECKPOINT, TRAIN_LOG, log_to_file
from tercet.pipeline.superseding import mark_superseded
from tercet.pipeline.tracking import log_config, log_report, open_loggers
from tercet.pipeline.trainer import build_trainer, show_run_progress
from tercet.serving.checkpoint import save_checkpoint
from tercet.training.history import History

# With these arguments, `Trainer.fit` only calibrates.
CALIBRATION_ONLY: dict[str, Any] = {"max_epochs": 0, "limit_train_batches": 0}


def fit_and_test(
    config: dict[str, Any], job: Job, history: History, resume_path: str | None
) -> None:
    """Fit and calibrate, save the best epoch, validate and test it, and write the results."""
    settings, model, data, directory = job.settings, job.model, job.data, job.output_directory
    recorder = HistoryRecorder(f"select/{data.suite.selection_metric}", history)
    has_validation = bool(len(data.graph.valid))
    patience = settings.trainer.patience if has_validation else None
    monitor = f"val/{data.suite.selection_metric}"
    with (
        log_to_file(directory / TRAIN_LOG),
        open_loggers(settings.logger, config, directory) as loggers,
        show_run_progress(settings.trainer),
    ):
        callbacks = _add_early_stopping(build_callbacks(settings.callbacks), monitor, patience)
        monitors = [settings.scheduler.monitor, *(getattr(c, "monitor", None) for c in callbacks)]
        data.fit_tasks = {
            data.suite.get_task_name(name.removeprefix("val/"))
            for name in monitors
            if isinstance(name, str) and name.startswith("val/")
        }
        trainer = build_trainer(
            settings.trainer,
            [recorder, *callbacks, LastCheckpoint(directory / LAST_CHECKPOINT)],
            monitor,
            logger=loggers or False,
            default_root_dir=directory,
            **({} if model.trainable else CALIBRATION_ONLY),
        )
        log_config(trainer.loggers, config)
        trainer.fit(model, datamodule=data, ckpt_path=resume_path)
        if trainer.is_global_zero:
            save_checkpoint(directory / BEST_CHECKPOINT, model)
        report = Report()
        if has_validation:
            data.calibration_report = model.calibration_report
            trainer.validate(model, datamodule=data, verbose=False)
            report.merge_report(model.report)
        report.merge_report(run_test_tasks(trainer, job))
        report.metrics |= recorder.history.initial_metrics
        log_report(trainer.loggers, report, trainer.global_step)
    if trainer.is_global_zero:
        with log_to_file(directory / TRAIN_LOG):
            save_results(config, job, trainer, report, recorder.history)
        mark_superseded(settings.resume, directory)


def _add_early_stopping(
    callbacks: list[Callback], monitor: str, patience: int | None
) -> list[Callback]:
    """Apply `trainer.patience`, unless the user has configured an `EarlyStopping`."""
    if patience is None or any(isinstance(callback, EarlyStopping) for callback in callbacks):
        return callbacks
    return [*callbacks, EarlyStopping(monitor, mode="max", patience=patience, strict=False)]
