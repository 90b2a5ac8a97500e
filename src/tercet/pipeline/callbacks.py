"""The callbacks that record a run's epochs and keep it resumable."""

import logging
from pathlib import Path
from time import perf_counter
from typing import Any, override

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint

from tercet.training.batches import EpochLoader
from tercet.training.history import HISTORY_KEY, History, build_fit_loop_state

_log = logging.getLogger(__name__)


class HistoryRecorder(Callback):
    """Records each epoch, and restores the weights with the highest `metric` before calibration.

    `ModelCheckpoint` would keep those weights in a second file. Here they are part of last.ckpt,
    so that this file alone resumes a run, in any directory.
    """

    def __init__(self, metric: str, history: History) -> None:
        self.metric, self.history = metric, history
        self._score: float | None = None  # of the current epoch
        self._best_step: int | None = None
        self._epoch_start_time = self._validation_start_time = self._validation_seconds = 0.0

    @property
    @override
    def state_key(self) -> str:
        return HISTORY_KEY

    @override
    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self.history))

    @override
    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = History(**state_dict)

    @override
    def on_save_checkpoint(self, trainer: Trainer, model: Any, checkpoint: dict[str, Any]) -> None:
        epoch_count = len(self.history.epochs)
        checkpoint["loops"]["fit_loop"] = build_fit_loop_state(epoch_count, trainer.global_step)
        if self._best_step == trainer.global_step:  # `torch.save` stores shared tensors once
            checkpoint["callbacks"][HISTORY_KEY]["best_weights"] = dict(checkpoint["state_dict"])

    @override
    def on_train_start(self, trainer: Trainer, model: Any) -> None:
        if isinstance(loader := trainer.train_dataloader, EpochLoader):
            model.run_warmup_step(next(iter(loader))[0])  # keeps compilation out of the timings
        # Lightning would train one more epoch of a resumed run that had already stopped early.
        for callback in trainer.early_stopping_callbacks:
            trainer.should_stop |= callback.wait_count >= max(callback.patience, 1)

    @override
    def on_train_epoch_start(self, trainer: Trainer, model: Any) -> None:
        self._epoch_start_time, self._validation_seconds, self._score = perf_counter(), 0.0, None

    @override
    def on_validation_start(self, trainer: Trainer, model: Any) -> None:
        self._validation_start_time = perf_counter()

    @override
    def on_validation_end(self, trainer: Trainer, model: Any) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        history, self._score = self.history, model.report.metrics[self.metric]
        if history.best_score is None or self._score > history.best_score:
            history.best_epoch, history.best_score = len(history.epochs) + 1, self._score
            self._best_step = trainer.global_step
            for name, tensor in model.state_dict().items():
                if name not in history.best_weights:
                    history.best_weights[name] = torch.empty_like(tensor, device="cpu")
                history.best_weights[name].copy_(tensor)
        self._validation_seconds += perf_counter() - self._validation_start_time

    @override
    def on_train_epoch_end(self, trainer: Trainer, model: Any) -> None:
        local_fact_count = torch.tensor(model.epoch_fact_count, device=model.device)
        entry = {
            "train/triples": float(trainer.strategy.reduce(local_fact_count, reduce_op="sum")),
            "train/seconds": perf_counter() - self._epoch_start_time - self._validation_seconds,
            "val/seconds": self._validation_seconds,
        }
        if self._score is not None:
            entry[self.metric] = self._score
        loss = float(trainer.callback_metrics["train/loss"])
        model.log_dict(entry, rank_zero_only=True)
        self.history.epochs.append(
            {"epoch": trainer.current_epoch + 1, "train/loss": loss, **entry}
        )
        _log.info("%s", self.history.epochs[-1])

    @override
    def on_fit_end(self, trainer: Trainer, model: Any) -> None:
        if self.history.best_weights:
            model.load_state_dict(self.history.best_weights)
        # With the optimizer's state, they take up to three times the model's memory.
        self.history.best_weights = {}
        for optimizer in trainer.optimizers:
            optimizer.state.clear()


class LastCheckpoint(Checkpoint):
    """Writes the checkpoint from which a run resumes, before the first epoch and after each one."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @override
    def on_train_start(self, trainer: Trainer, model: Any) -> None:
        trainer.save_checkpoint(self.path, weights_only=False)

    @override
    def on_train_epoch_end(self, trainer: Trainer, model: Any) -> None:
        trainer.save_checkpoint(self.path, weights_only=False)
