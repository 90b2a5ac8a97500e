"""Dropout. PyTorch's CPU version costs as much as the rest of a small model's forward pass."""

import numpy as np
import torch
from numpy import float32, ndarray, uint32
from torch import Tensor

from tercet.kernels import jit


def apply_dropout(values: Tensor, probability: float) -> Tensor:
    if not jit.supports_tensor(values):
        return torch.nn.functional.dropout(values, probability)
    mask = torch.empty(values.shape)
    jit.call_kernel(_fill_mask, mask.view(-1), probability, int(torch.randint(2**32, ())))
    return values * mask


@jit.serial
def _fill_mask(mask: ndarray, probability: float, seed: int) -> None:
    threshold, scale = uint32(probability * 2**32), float32(1 / (1 - probability))
    for i in range(len(mask)):
        # A counter-based generator: MurmurHash3's finalizer of the index and the seed.
        x = uint32(uint32(i) * uint32(0x9E3779B9) + uint32(seed))
        x = uint32(uint32(x ^ (x >> np.uint32(16))) * uint32(0x85EBCA6B))
        x = uint32(uint32(x ^ (x >> np.uint32(13))) * uint32(0xC2B2AE35))
        mask[i] = scale if x >= threshold else float32(0)
