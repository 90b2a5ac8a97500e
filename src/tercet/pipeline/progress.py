"""One progress bar per stage of the Trainer, with an estimate for the whole stage."""

from typing import Any, override

from pytorch_lightning import Callback, Trainer

from tercet.common.progress import create_progress_bar


class StageProgressBar(Callback):
    """Lightning's bars restart each epoch, and cannot follow a time budget."""

    def __init__(self, metric: str | None = None) -> None:
        self.metric = metric  # shown beside the training bar
        self.bar: Any = None

    def _open_bar(self, name: str, total: float, initial: float = 0) -> None:
        self.bar = create_progress_bar(name, total, initial, delay_seconds=0)

    def _close_bar(self, *_: Any, **__: Any) -> None:
        if self.bar is not None:
            self.bar.close()
        self.bar = None

    def _advance_bar(self, *_: Any, **__: Any) -> None:
        self.bar.update()

    @override
    def on_train_start(self, trainer: Trainer, model: Any) -> None:
        self._open_bar("Training", 1, model.get_training_progress(0))

    @override
    def on_train_batch_end(
        self, trainer: Trainer, model: Any, outputs: Any, batch: Any, batch_index: int
    ) -> None:
        self.bar.update(model.get_training_progress(batch_index + 1) - self.bar.n)

    @override
    def on_train_epoch_end(self, trainer: Trainer, model: Any) -> None:
        text = f"epoch {trainer.current_epoch + 1}"
        if self.metric in trainer.callback_metrics:
            text += f", {self.metric} {trainer.callback_metrics[self.metric]:.4f}"
        self.bar.set_postfix_str(text, refresh=False)

    @override
    def on_validation_start(self, trainer: Trainer, model: Any) -> None:
        if trainer.state.fn != "fit":
            self._open_bar("Validating", sum(trainer.num_val_batches))

    @override
    def on_validation_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if trainer.state.fn != "fit":
            self._advance_bar()

    @override
    def on_validation_end(self, trainer: Trainer, model: Any) -> None:
        if trainer.state.fn != "fit":
            self._close_bar()

    @override
    def on_test_start(self, trainer: Trainer, model: Any) -> None:
        self._open_bar("Testing", sum(trainer.num_test_batches))

    on_test_batch_end = _advance_bar
    on_train_end = on_test_end = on_exception = _close_bar
