"""Dot products of queries [P, S, d] with their pool's candidates [P, N, d]: scores [P, S, N]."""

import torch
from torch import Tensor

from tercet.kernels import jit, onednn

_ONEDNN_MIN_MULTIPLICATIONS = 2**22  # below this, oneDNN's setup time exceeds its gain


def compute_dot_products(queries: Tensor, candidates: Tensor) -> Tensor:
    pool_count, row_count, _ = queries.shape
    if pool_count > 1:
        if row_count == 1:
            return (queries * candidates).sum(-1).unsqueeze(1)
        return torch.bmm(queries, candidates.mT)
    queries, candidates = queries.squeeze(0), candidates.squeeze(0)
    if (
        row_count * candidates.numel() >= _ONEDNN_MIN_MULTIPLICATIONS
        and jit.supports_tensor(queries)
        and not torch.is_autocast_enabled("cpu")
        and onednn.is_available()
    ):
        return onednn.Product.apply(queries, candidates).unsqueeze(0)
    # Unlike bmm, mm gives the gradient in the layout of the table that it updates.
    return torch.mm(queries, candidates.T).unsqueeze(0)
