"""Matrix products through oneDNN, the only use of a private PyTorch operator.

`torch.mm` calls MKL, which leaves AVX-512 unused on AMD processors. The public route to oneDNN,
`Tensor.to_mkldnn`, copies operands and results: with gradients it is slower than `torch.mm`.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor


@cache
def is_available() -> bool:
    """Whether the CPU has AVX-512 and the private operator still computes `left @ right.T`."""
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    left, right = torch.arange(20, dtype=torch.float32, device="cpu").view(5, 4).split([2, 3])
    try:
        return torch.equal(_multiply_transposed(left, right), left @ right.T)
    except AttributeError, RuntimeError, TypeError:
        return False


def _multiply_transposed(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.T`. Only `left` is copied if it is not contiguous."""
    return torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")


class Product(torch.autograd.Function):
    """`queries @ candidates.T` for float32 CPU matrices."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, candidates: Tensor) -> Tensor:
        candidates = candidates.contiguous()
        ctx.save_for_backward(queries, candidates)
        return _multiply_transposed(queries, candidates)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor]:
        queries, candidates = ctx.saved_tensors
        grad_output = grad_output.contiguous()
        grad_queries = _multiply_transposed(grad_output, candidates.T)
        grad_candidates = _multiply_transposed(queries.T, grad_output.T).T.contiguous()
        return grad_queries, grad_candidates
