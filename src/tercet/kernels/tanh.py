"""A tanh layer with one output, fused so that each pre-activation is read once."""

from typing import Any

import numpy as np
import torch
from numpy import float32, ndarray
from torch import Tensor

from tercet.kernels import jit
from tercet.kernels.exponential import compute_negative_exp
from tercet.kernels.product import compute_dot_products

_TILE_FLOATS = 2**20  # pre-activations computed at a time when ranking


def apply_tanh_layer(inputs: Tensor, bias: Tensor, weights: Tensor) -> Tensor:
    """sum_k weights * tanh(inputs + bias), of shape [P, S, N].

    `inputs` is [P, S or 1, k, N], and `bias` and `weights` are [P, S, k].
    """
    if jit.supports_tensor(inputs) and inputs.shape[-1] > 1:
        tensors = (tensor.float().contiguous() for tensor in (inputs, bias, weights))
        return _TanhLayer.apply(*tensors)
    if inputs.shape[1] == bias.shape[1] or torch.is_grad_enabled():
        return (torch.tanh(inputs + bias.unsqueeze(-1)) * weights.unsqueeze(-1)).sum(2)
    # A slice at a time, so that ranking allocates nothing larger than its scores.
    terms = zip(inputs.unbind(2), bias.split(1, 2), weights.split(1, 2), strict=True)
    return sum((torch.tanh(x + b) * u for x, b, u in terms), bias.new_zeros(()))


def apply_dot_tanh_layer(
    vectors: Tensor, bias: Tensor, weights: Tensor, candidates: Tensor
) -> Tensor:
    """`apply_tanh_layer` over the products of vectors [P, S, k, d] with candidates [P, N, d]."""
    pool_count, row_count, slice_count, _ = vectors.shape
    flat_vectors, candidate_count = vectors.flatten(1, 2), candidates.shape[1]

    def score_tile(tile: Tensor) -> Tensor:
        if row_count == 1 and tile.shape[1] == 1:
            products = (flat_vectors * tile).sum(-1)
        else:
            products = compute_dot_products(flat_vectors, tile)
        inputs = products.view(pool_count, row_count, slice_count, -1)
        return apply_tanh_layer(inputs, bias, weights)

    tile_size = (
        _TILE_FLOATS // (pool_count * row_count * slice_count)
        if vectors.is_cpu
        else candidate_count // slice_count
    )
    tile_size = max(256, tile_size // 64 * 64)
    if torch.is_grad_enabled() or tile_size >= candidate_count:
        return score_tile(candidates)
    scores = vectors.new_empty(pool_count, row_count, candidate_count)
    for start in range(0, candidate_count, tile_size):
        # The last tile overlaps the one before, so that every candidate gets the same rounding.
        columns = slice(min(start, candidate_count - tile_size), start + tile_size)
        scores[..., columns] = score_tile(candidates[:, columns])
    return scores


class _TanhLayer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, bias: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, bias, weights)
        scores = inputs.new_empty(*bias.shape[:2], inputs.shape[-1])
        jit.call_kernel(_compute_scores, inputs, bias, weights, scores)
        return scores

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, ...]:
        inputs = ctx.saved_tensors
        gradients = tuple(torch.zeros_like(tensor) for tensor in inputs)
        jit.call_kernel(_compute_gradients, *inputs, grad_output, *gradients)
        return gradients


@jit.inline
def _compute_tanh(x: float32) -> float32:
    exponential = compute_negative_exp(float32(-2) * abs(x))
    return np.copysign((float32(1) - exponential) / (float32(1) + exponential), x)


@jit.parallel
def _compute_scores(inputs: ndarray, bias: ndarray, weights: ndarray, scores: ndarray) -> None:
    pool_count, row_count, _ = bias.shape
    for job in jit.prange(pool_count * row_count):
        pool, row = np.int64(job // row_count), np.int64(job % row_count)
        row_inputs = inputs[pool, row % inputs.shape[1]]
        _sum_slices(row_inputs, bias[pool, row], weights[pool, row], scores[pool, row])


@jit.serial
def _sum_slices(inputs: ndarray, bias: ndarray, weights: ndarray, scores: ndarray) -> None:
    for column in range(len(scores)):
        scores[column] = 0
    for k in range(len(bias)):
        row_inputs, shift, weight = inputs[k], bias[k], weights[k]
        for column in range(len(scores)):
            scores[column] += weight * _compute_tanh(row_inputs[column] + shift)


@jit.parallel
def _compute_gradients(
    inputs: ndarray,
    bias: ndarray,
    weights: ndarray,
    grad_output: ndarray,
    grad_inputs: ndarray,
    grad_bias: ndarray,
    grad_weights: ndarray,
) -> None:
    pool_count, row_count, slice_count = bias.shape
    for job in jit.prange(pool_count * slice_count):
        pool, k = np.int64(job // slice_count), np.int64(job % slice_count)
        for row in range(row_count):
            input_index = pool, row % inputs.shape[1], k
            grad_bias[pool, row, k], grad_weights[pool, row, k] = _compute_slice_gradients(
                inputs[input_index],
                bias[pool, row, k],
                weights[pool, row, k],
                grad_output[pool, row],
                grad_inputs[input_index],
            )


@jit.serial
def _compute_slice_gradients(
    inputs: ndarray, bias: float32, weight: float32, grad_output: ndarray, grad_inputs: ndarray
) -> tuple[Any, Any]:
    grad_bias, grad_weight = float32(0), float32(0)
    for column in range(len(inputs)):
        value = _compute_tanh(inputs[column] + bias)
        grad_input = grad_output[column] * weight * (float32(1) - value * value)
        grad_inputs[column] += grad_input
        grad_bias += grad_input
        grad_weight += grad_output[column] * value
    return grad_bias, grad_weight
