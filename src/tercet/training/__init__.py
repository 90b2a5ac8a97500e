"""Batches, negative samplers, losses, embedding tables and row-wise optimizers."""

from tercet.training.losses import Loss
from tercet.training.negatives import NegativeSampler, NegativeSettings
from tercet.training.optimizer import RowAdagrad, RowAdam, RowSGD

__all__ = ["Loss", "NegativeSampler", "NegativeSettings", "RowAdagrad", "RowAdam", "RowSGD"]
