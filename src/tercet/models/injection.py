"""The interface through which a model calls its rule injection method.

The methods are implemented in `tercet.inject`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, nn

from tercet.common.settings import Settings
from tercet.evaluation.task import Scorer, Task
from tercet.training.batches import Batch


class WeightedTriples(NamedTuple):
    triples: Tensor  # [n, 3]
    weights: Tensor  # [n]: loss weights, where a training fact has 1


class Injection[M](nn.Module, ABC):
    """A submodule of a model of type `M`.

    Its methods take the model as an argument: an attribute would make the module tree cyclic.
    """

    settings: Settings

    def compute_loss(self, model: M, batch: Batch) -> Tensor | None:
        """Return the term that the rules add to the loss of `batch`, if any.

        An implementation must draw random numbers only from PyTorch's generator.
        """
        return None

    def get_epoch_triples(self, model: M) -> WeightedTriples | None:
        """Return the triples that the next epoch trains on in addition to the training facts."""
        return None

    @property
    def inferred_positives(self) -> Tensor | None:
        """Triples [n, 3] that every epoch trains on, and so must not sample as negatives."""
        return None

    @property
    def is_finished(self) -> bool:
        """False if the scores depend on `fit_fusion` and it has not run yet."""
        return True

    @abstractmethod
    def fit_fusion(self, model: M, create_validation_task: Callable[[], Task], metric: str) -> None:
        """Fit the state that depends on the trained weights, maximising the task's `metric`."""

    @abstractmethod
    def reset_fusion(self, model: M) -> None:
        """Undo `fit_fusion`, because the weights are about to change."""

    @abstractmethod
    def get_scorer(self, model: M) -> Scorer:
        """Return the scorer for queries: `model` itself, unless rules apply at prediction."""

    @abstractmethod
    def get_components(self, model: M) -> dict[str, Scorer]:
        """Return, by name, the components of `get_scorer(model)` that are tested separately."""

    @abstractmethod
    def get_protocol(self) -> dict[str, Any]:
        """Return the `protocol.injection` section of results.json."""
