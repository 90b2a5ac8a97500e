"""Prevents Lightning from overriding the process's SIGTERM handler."""

import signal

from pytorch_lightning import Callback, LightningModule, Trainer

from tercet.common.signals import is_main_thread


class SigtermHandlerGuard(Callback):
    """Reinstalls a SIGTERM handler that was set before `fit`, `validate` or `test`.

    Lightning adds a handler that ends the run after the current batch. Slurm sends SIGTERM on
    preemption, and submitit's handler ignores it so that the job survives until it is requeued.
    """

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.handler = signal.getsignal(signal.SIGTERM)

    def _restore_handler(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if is_main_thread() and self.handler not in (None, signal.SIG_DFL):
            signal.signal(signal.SIGTERM, self.handler)

    # The first hooks after Lightning registers its handler.
    on_train_start = on_validation_start = on_test_start = _restore_handler
