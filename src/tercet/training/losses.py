"""Losses that compare each fact's score with the scores of its negatives."""

from collections.abc import Callable
from typing import Literal

from pydantic import PositiveFloat
from torch import Tensor

from tercet.common.errors import TercetError
from tercet.common.settings import Settings
from tercet.kernels import losses

# (positive scores [B], negative scores [B, N]) -> the loss of each fact [B], or their mean [].
# A negative that is a training fact has the score `tercet.kernels.keys.MASKED_SCORE`.
type LossFunction = Callable[[Tensor, Tensor], Tensor]

_KERNEL_CODES = {
    "margin": losses.MARGIN,
    "logistic": losses.LOGISTIC,
    "self_adversarial": losses.SELF_ADVERSARIAL,
    "softmax": losses.SOFTMAX,
}


class Loss(Settings):
    """A built-in loss. conf/loss gives the formulas."""

    name: Literal["margin", "logistic", "softmax", "self_adversarial"] = "softmax"
    margin: float | None = None
    temperature: PositiveFloat = 1.0

    def get_parameters(self, logit_offset: float) -> losses.LossParameters:
        """The kernel's arguments. If `margin` is None, the logistic losses use `logit_offset`."""
        margin = self.margin
        if margin is None:
            margin = {"margin": 1.0, "softmax": 0.0}.get(self.name, logit_offset)
        return losses.LossParameters(_KERNEL_CODES[self.name], margin, self.temperature)

    def compute_sum(
        self, positive_scores: Tensor, negative_scores: Tensor, weights: Tensor, logit_offset: float
    ) -> Tensor:
        """The sum of the facts' losses times `weights` [B]. It may overwrite `negative_scores`."""
        parameters = self.get_parameters(logit_offset)
        return losses.compute_contrastive_loss(
            positive_scores, negative_scores, weights, parameters
        )


class CustomLoss(Loss):
    """Adapts a user's `LossFunction` to the interface of `Loss`."""

    name: Literal["custom"] = "custom"  # type: ignore[assignment]
    function: LossFunction

    def get_parameters(self, logit_offset: float) -> losses.LossParameters:
        raise TercetError("inject=joint and inject=algebraic need a built-in loss.")

    def compute_sum(
        self, positive_scores: Tensor, negative_scores: Tensor, weights: Tensor, logit_offset: float
    ) -> Tensor:
        return (self.function(positive_scores, negative_scores) * weights).sum()
