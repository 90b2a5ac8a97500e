"""Products of complex vectors that are stored as [..., real parts then imaginary parts]."""

from typing import Any

import torch
from numpy import float32, ndarray
from torch import Tensor

from tercet.kernels import jit


def multiply_complex(vectors: Tensor, factors: Tensor, conjugate: bool = False) -> Tensor:
    """`vectors * factors`, or `vectors * conj(factors)`, with broadcasting."""
    if jit.supports_tensor(vectors) and vectors.numel():
        operands = torch.broadcast_tensors(vectors.float(), factors.float())
        return _ComplexProduct.apply(*operands, conjugate)
    (a, b), (c, d) = vectors.chunk(2, dim=-1), factors.chunk(2, dim=-1)  # (a + bi) (c + di)
    d = -d if conjugate else d
    return torch.cat([a * c - b * d, b * c + a * d], dim=-1)


class _ComplexProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vectors: Tensor, factors: Tensor, conjugate: bool) -> Tensor:
        ctx.save_for_backward(vectors, factors)
        ctx.conjugate, output = conjugate, torch.empty(vectors.shape)
        matrices = (tensor.reshape(-1, output.shape[-1]) for tensor in (vectors, factors, output))
        jit.call_kernel(_multiply_rows, *matrices, conjugate)
        return output

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, None]:
        vectors, factors = ctx.saved_tensors
        operands = (vectors, grad_output) if ctx.conjugate else (grad_output, vectors)
        grad_vectors = _ComplexProduct.apply(grad_output, factors, not ctx.conjugate)
        return grad_vectors, _ComplexProduct.apply(*operands, True), None


@jit.parallel
def _multiply_rows(vectors: ndarray, factors: ndarray, output: ndarray, conjugate: bool) -> None:
    for row in jit.prange(len(output)):
        _multiply_row(vectors[row], factors[row], output[row], float32(-1 if conjugate else 1))


@jit.serial
def _multiply_row(x: ndarray, y: ndarray, output: ndarray, sign: float32) -> None:
    half = len(output) // 2
    x_imaginary, y_imaginary, output_imaginary = x[half:], y[half:], output[half:]
    for i in range(half):
        output[i] = x[i] * y[i] - sign * x_imaginary[i] * y_imaginary[i]
    for i in range(half):
        output_imaginary[i] = x_imaginary[i] * y[i] + sign * x[i] * y_imaginary[i]
