"""Losses and penalties, summed over a batch. One pass computes both value and gradient."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import float32, ndarray
from torch import Tensor
from torch.nn.functional import softplus

from tercet.kernels import gpu, jit
from tercet.kernels.exponential import compute_log1p, compute_negative_exp, find_maximum
from tercet.kernels.pairs import SQRT_EPSILON

MARGIN, LOGISTIC, SELF_ADVERSARIAL, SOFTMAX = range(4)


class LossParameters(NamedTuple):
    kind: int
    margin: float
    temperature: float


def compute_contrastive_loss(
    positive_scores: Tensor, negative_scores: Tensor, weights: Tensor, parameters: LossParameters
) -> Tensor:
    """sum_i weights[i] * loss(positive_scores[i], negative_scores[i]).

    `negative_scores` [B, N] may be overwritten.
    """
    is_gpu = gpu.supports_tensor(negative_scores)
    if is_gpu or jit.supports_tensor(negative_scores):
        backend = gpu.losses.compute_contrastive_loss if is_gpu else _compute_contrastive_loss_cpu
        inputs = positive_scores, negative_scores.contiguous()
        return PrecomputedGradient.apply(backend, (weights, *parameters), *inputs)
    kind, margin, temperature = parameters
    if kind == MARGIN:
        losses = (negative_scores + (margin - positive_scores).unsqueeze(1)).relu().mean(1)
    elif kind == SOFTMAX:
        negative_logits = (negative_scores / temperature).logsumexp(1)
        losses = softplus(negative_logits - (positive_scores - margin) / temperature)
    else:
        negative_weights = (
            (negative_scores.detach() / temperature).softmax(1)
            if kind == SELF_ADVERSARIAL
            else 1 / negative_scores.shape[1]
        )
        positive_losses = softplus(-positive_scores - margin)
        losses = positive_losses + (negative_weights * softplus(negative_scores + margin)).sum(1)
    return (losses * weights).sum()


def compute_penalty(
    rows: Tensor, weights: Tensor, l2: float, n3: float, is_complex: bool
) -> Tensor:
    """sum_i weights[i] * (l2 * |row i|_2^2 + n3 * |row i|_3^3), for `rows` [B, ...].

    With `is_complex`, a row is [real parts, imaginary parts] and the norms are over its moduli.
    """
    if jit.supports_tensor(rows) or gpu.supports_tensor(rows):
        backend = gpu.losses.compute_penalty if gpu.supports_tensor(rows) else _compute_penalty_cpu
        return PrecomputedGradient.apply(backend, (weights, l2, n3, is_complex), rows)
    squares = rows.reshape(len(weights), -1).square()
    if is_complex:
        squares = torch.add(*squares.chunk(2, dim=1))
    return ((squares * (l2 + n3 * (squares + SQRT_EPSILON).sqrt())).sum(1) * weights).sum()


class PrecomputedGradient(torch.autograd.Function):
    """A sum of terms. `backend(*inputs, *arguments)` returns them, then each input's gradient."""

    @staticmethod
    def forward(ctx: Any, backend: Callable[..., Any], arguments: Any, *inputs: Tensor) -> Tensor:
        terms, *gradients = backend(*inputs, *arguments)
        ctx.save_for_backward(*gradients)
        return terms.sum()

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Any, ...]:
        if grad_output.is_cpu and grad_output.item() == 1:
            return None, None, *ctx.saved_tensors
        return None, None, *(gradient * grad_output for gradient in ctx.saved_tensors)


def _compute_contrastive_loss_cpu(
    positive_scores: Tensor, negative_scores: Tensor, *arguments: Any
) -> tuple[Tensor, ...]:
    losses, grad_positives = torch.empty(len(negative_scores)), torch.empty(len(negative_scores))
    inputs = positive_scores, negative_scores, *arguments
    jit.call_kernel(_compute_row_losses, *inputs, losses, grad_positives)
    return losses, grad_positives, negative_scores.detach()


def _compute_penalty_cpu(rows: Tensor, weights: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    penalties, gradient = torch.empty(len(weights)), torch.empty(rows.shape)
    matrices = rows.reshape(len(weights), -1), gradient.view(len(weights), -1)
    jit.call_kernel(_compute_row_penalties, *matrices, weights, *arguments, penalties)
    return penalties, gradient


@jit.parallel
def _compute_row_losses(
    positive_scores: ndarray,
    negative_scores: ndarray,
    weights: ndarray,
    kind: int,
    margin: float,
    temperature: float,
    losses: ndarray,
    grad_positives: ndarray,
) -> None:
    for i in jit.prange(len(negative_scores)):
        losses[i], grad_positives[i] = compute_row_loss(
            positive_scores[i], negative_scores[i], weights[i], kind, margin, temperature
        )


@jit.serial_without_refcount
def compute_row_loss(
    positive: float32,
    negatives: ndarray,
    weight: float32,
    kind: int,
    margin: float,
    temperature: float,
) -> tuple[Any, Any]:
    """One triple's weighted loss, and its derivative in the score `positive`.

    The scores `negatives` [N] are replaced by their gradient.
    """
    offset, inverse_temperature = float32(margin), float32(1 / temperature)
    if kind == MARGIN:
        loss, derivative = _compute_margin_loss(positive, negatives, weight, offset)
    elif kind == SOFTMAX:
        loss, derivative = _compute_softmax_loss(
            positive - offset, negatives, weight, inverse_temperature
        )
    else:
        alpha = inverse_temperature if kind == SELF_ADVERSARIAL else float32(0)
        loss, derivative = _compute_logistic_loss(positive, negatives, weight, offset, alpha)
    return weight * loss, weight * derivative


@jit.serial_without_refcount
def _compute_margin_loss(
    positive: float32, negatives: ndarray, weight: float32, margin: float32
) -> tuple[Any, Any]:
    loss_sum, violation_count, scale = float32(0), float32(0), float32(1 / len(negatives))
    for i in range(len(negatives)):
        violation = negatives[i] + (margin - positive)
        loss_sum += float32(0) if violation <= 0 else violation
        violation_count += float32(violation > 0)
        negatives[i] = weight * scale if violation > 0 else float32(0)
    return loss_sum * scale, -violation_count * scale


@jit.serial_without_refcount
def _compute_softmax_loss(
    positive: float32, negatives: ndarray, weight: float32, inverse_temperature: float32
) -> tuple[Any, Any]:
    max_score, negative_sum = max(find_maximum(negatives), positive), float32(0)
    for i in range(len(negatives)):
        negatives[i] = compute_negative_exp((negatives[i] - max_score) * inverse_temperature)
        negative_sum += negatives[i]
    normalizer = negative_sum + compute_negative_exp((positive - max_score) * inverse_temperature)
    scale = weight * inverse_temperature / normalizer
    for i in range(len(negatives)):
        negatives[i] *= scale
    loss = np.log(normalizer) + (max_score - positive) * inverse_temperature
    return loss, -inverse_temperature * negative_sum / normalizer


@jit.serial_without_refcount
def _compute_logistic_loss(
    positive: float32, negatives: ndarray, weight: float32, margin: float32, alpha: float32
) -> tuple[Any, Any]:
    """Negatives are weighted by softmax(alpha * score), which is uniform if `alpha` is 0."""
    max_score, loss_sum, normalizer = find_maximum(negatives), float32(0), float32(0)
    for i in range(len(negatives)):
        negative_weight = compute_negative_exp((negatives[i] - max_score) * alpha)
        loss, derivative = _compute_softplus(negatives[i] + margin)
        loss_sum += negative_weight * loss
        normalizer += negative_weight
        negatives[i] = negative_weight * derivative
    scale = weight / normalizer
    for i in range(len(negatives)):
        negatives[i] *= scale
    loss, derivative = _compute_softplus(-positive - margin)
    return loss + loss_sum / normalizer, -derivative


@jit.inline
def _compute_softplus(x: float32) -> tuple[Any, Any]:
    """log(1 + exp(x)) and its derivative."""
    exponential = compute_negative_exp(-abs(x))
    derivative = (exponential if x < 0 else float32(1)) / (float32(1) + exponential)
    return (float32(0) if x < 0 else x) + compute_log1p(exponential), derivative


@jit.parallel
def _compute_row_penalties(
    rows: ndarray,
    gradient: ndarray,
    weights: ndarray,
    l2: float,
    n3: float,
    is_complex: bool,
    penalties: ndarray,
) -> None:
    for i in jit.prange(len(rows)):
        penalties[i] = _compute_row_penalty(
            rows[i], gradient[i], float32(l2 * weights[i]), float32(n3 * weights[i]), is_complex
        )


@jit.serial_without_refcount
def _compute_row_penalty(
    row: ndarray, gradient: ndarray, l2: float32, n3: float32, is_complex: bool
) -> float32:
    penalty, half = float32(0), len(row) // 2
    if not is_complex:
        for i in range(len(row)):
            penalty += row[i] * row[i] * (l2 + n3 * abs(row[i]))
            gradient[i] = row[i] * (float32(2) * l2 + float32(3) * n3 * abs(row[i]))
        return penalty
    imaginary, grad_imaginary = row[half:], gradient[half:]
    for i in range(half):
        square = row[i] * row[i] + imaginary[i] * imaginary[i]
        modulus = np.sqrt(square)
        penalty += square * (l2 + n3 * modulus)
        scale = float32(2) * l2 + float32(3) * n3 * modulus
        gradient[i], grad_imaginary[i] = row[i] * scale, imaginary[i] * scale
    return penalty
