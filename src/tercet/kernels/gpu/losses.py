# mypy: disable-error-code="import-not-found,import-untyped,no-untyped-def"
"""Losses and penalties, each with its gradient from one launch."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tercet.kernels import losses

MARGIN, LOGISTIC, SOFTMAX = map(tl.constexpr, (losses.MARGIN, losses.LOGISTIC, losses.SOFTMAX))


def compute_contrastive_loss(
    positive_scores: Tensor,
    scores: Tensor,
    weights: Tensor,
    kind: int,
    margin: float,
    temperature: float,
) -> tuple[Tensor, ...]:
    """Each triple's loss and both gradients. `scores` is overwritten by its gradient."""
    row_count, column_count = scores.shape
    row_losses, grad_positives = scores.new_empty(row_count), scores.new_empty(row_count)
    tensors = positive_scores.contiguous(), scores, weights.contiguous(), row_losses, grad_positives
    block_size = min(triton.next_power_of_2(column_count), 2048)
    _compute_row_losses[(row_count,)](
        *tensors, column_count, float(margin), 1 / temperature, kind, block_size
    )
    return row_losses, grad_positives, scores.detach()


def compute_penalty(
    rows: Tensor, weights: Tensor, l2: float, n3: float, is_complex: bool
) -> tuple[Tensor, ...]:
    rows = rows.contiguous()
    penalties, gradient = rows.new_empty(len(weights)), torch.empty_like(rows)
    term_count = rows.numel() // len(weights) // (1 + is_complex)
    tensors = rows, weights.contiguous(), penalties, gradient
    block_size = min(triton.next_power_of_2(term_count), 4096)
    _compute_row_penalties[(len(weights),)](
        *tensors, float(l2), float(n3), term_count, is_complex, block_size
    )
    return penalties, gradient


@triton.jit
def _compute_softplus(x):
    """log(1 + exp(x)) and its derivative."""
    exponential = tl.exp(-tl.abs(x))
    log_term = tl.where(
        exponential < 1e-3, exponential - exponential * exponential / 2, tl.log(1 + exponential)
    )
    return tl.where(x < 0, 0.0, x) + log_term, tl.where(x < 0, exponential, 1.0) / (1 + exponential)


@triton.jit
def _compute_negative_terms(
    row, column, column_count, positive, max_score, margin, inverse_temperature, kind: tl.constexpr
):
    """Each negative's unnormalized weight, its loss, and the derivative of that loss."""
    score = tl.load(row + column, column < column_count, 0.0)
    negative_weight = (column < column_count).to(tl.float32)
    if kind != MARGIN and kind != LOGISTIC:
        negative_weight = tl.where(
            column < column_count, tl.exp((score - max_score) * inverse_temperature), 0.0
        )
    if kind == MARGIN:
        violation = score + (margin - positive)
        loss, derivative = tl.where(violation <= 0, 0.0, violation), (violation > 0).to(tl.float32)
    else:
        loss, derivative = _compute_softplus(score + margin)
    return negative_weight, loss, derivative


@triton.jit(do_not_specialize=["column_count"], do_not_specialize_on_alignment=["weights"])
def _compute_row_losses(
    positive_scores,
    scores,
    weights,
    row_losses,
    grad_positives,
    column_count,
    margin,
    inverse_temperature,
    kind: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
):
    triple, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK_SIZE)
    row = scores + triple * column_count
    positive = tl.load(positive_scores + triple)
    weight = tl.load(weights + triple)
    max_scores = tl.zeros((BLOCK_SIZE,), tl.float32) + (
        positive - margin if kind == SOFTMAX else -float("inf")
    )
    for start in range(0, column_count, BLOCK_SIZE):
        column = start + lanes
        max_scores = tl.maximum(
            max_scores, tl.load(row + column, column < column_count, -float("inf"))
        )
    max_score, zeros = tl.max(max_scores), tl.zeros((BLOCK_SIZE,), tl.float32)
    weight_sums, loss_sums, derivative_sums = zeros, zeros, zeros
    for start in range(0, column_count, BLOCK_SIZE):
        negative_weight, negative_loss, negative_derivative = _compute_negative_terms(
            row, start + lanes, column_count, positive, max_score, margin, inverse_temperature, kind
        )
        weight_sums = weight_sums + negative_weight
        loss_sums = loss_sums + negative_weight * negative_loss
        derivative_sums = derivative_sums + negative_weight * negative_derivative
    total = tl.sum(weight_sums)
    if kind == MARGIN:
        loss, derivative = tl.sum(loss_sums) / total, tl.sum(derivative_sums) / total
    elif kind == SOFTMAX:
        negative_sum, logit_gap = total, (max_score - (positive - margin)) * inverse_temperature
        total += tl.exp(-logit_gap)
        loss, derivative = tl.log(total) + logit_gap, inverse_temperature * negative_sum / total
    else:
        loss, derivative = _compute_softplus(-positive - margin)
        loss += tl.sum(loss_sums) / total
    tl.store(row_losses + triple, weight * loss)
    tl.store(grad_positives + triple, -weight * derivative)
    for start in range(0, column_count, BLOCK_SIZE):
        column = start + lanes
        negative_weight, negative_loss, negative_derivative = _compute_negative_terms(
            row, column, column_count, positive, max_score, margin, inverse_temperature, kind
        )
        tl.debug_barrier()  # several threads may read one score
        gradient = (
            weight
            / total
            * negative_weight
            * (inverse_temperature if kind == SOFTMAX else negative_derivative)
        )
        tl.store(row + column, gradient, column < column_count)


@triton.jit(do_not_specialize_on_alignment=["weights"])
def _compute_row_penalties(
    rows,
    weights,
    penalties,
    gradient,
    l2,
    n3,
    term_count: tl.constexpr,
    is_complex: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
):
    row = tl.program_id(0).to(tl.int64)
    weight, total = tl.load(weights + row), tl.zeros((BLOCK_SIZE,), tl.float32)
    for start in range(0, term_count, BLOCK_SIZE):
        i = start + tl.arange(0, BLOCK_SIZE)
        offset = row * (2 * term_count if is_complex else term_count) + i
        real = tl.load(rows + offset, i < term_count, 0.0)
        imaginary = tl.load(rows + offset + term_count, i < term_count, 0.0) if is_complex else 0.0
        square = real * real + imaginary * imaginary
        total += square * (l2 + n3 * tl.sqrt(square))
        scale = weight * (2 * l2 + 3 * n3 * tl.sqrt(square))
        tl.store(gradient + offset, real * scale, i < term_count)
        if is_complex:
            tl.store(gradient + offset + term_count, imaginary * scale, i < term_count)
    tl.store(penalties + row, weight * tl.sum(total))
