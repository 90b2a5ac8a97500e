"""When listed in `imports`, raises the signals of a Slurm preemption in a job's first attempt."""

import signal
from pathlib import Path

from pytorch_lightning import Callback

from tercet.models import TrainableModel


class Preemption(Callback):
    def on_train_epoch_start(self, trainer, model):
        if Path("preempted").exists():
            return
        if trainer.current_epoch == 1:
            signal.raise_signal(signal.SIGTERM)
        elif trainer.current_epoch == 2:
            Path("preempted").touch()
            signal.raise_signal(signal.SIGUSR2)


TrainableModel.configure_callbacks = lambda model: [Preemption()]
