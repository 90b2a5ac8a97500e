"""The state of a training run that lies outside the model and the optimizer."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

HISTORY_KEY = "HistoryRecorder"  # of its state among a Lightning checkpoint's `callbacks`


@dataclass
class History:
    epochs: list[dict[str, float]] = field(default_factory=list)  # `history` in results.json
    best_epoch: int = 0  # counted from 1
    best_score: float | None = None
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    initial_metrics: dict[str, float] = field(default_factory=dict)  # of `init` or `pretrain`


def build_fit_loop_state(epoch_count: int, step_count: int) -> dict[str, Any]:
    """The entry `loops["fit_loop"]` of a Lightning checkpoint that lies between two epochs.

    It has no batch counters, so the number of batches per epoch may change when a run resumes.
    """
    epochs = dict.fromkeys(("ready", "started", "processed", "completed"), epoch_count)
    steps = dict.fromkeys(("ready", "completed"), step_count)
    zero_grad_calls = steps | {"started": step_count}
    return {
        "epoch_progress": {"total": epochs, "current": epochs},
        "epoch_loop.state_dict": {"_batches_that_stepped": step_count},
        "epoch_loop.automatic_optimization.optim_progress": {
            "optimizer": {
                "step": {"total": steps, "current": steps},
                "zero_grad": {"total": zero_grad_calls, "current": zero_grad_calls},
            }
        },
    }
