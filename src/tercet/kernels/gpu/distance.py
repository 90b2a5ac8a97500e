# mypy: disable-error-code="import-not-found,import-untyped,no-untyped-def"
"""Scores of queries [P, S, d] against candidates [P, N, d], without storing the differences."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from tercet.kernels import pairs

DOT, L1, L2, MODULI = map(tl.constexpr, (pairs.DOT, pairs.L1, pairs.L2, pairs.MODULI))
TINY = tl.constexpr(pairs.SQRT_EPSILON)
_BLOCK_FLOATS = 4096  # of one operand, per program


class PairwiseScores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, candidates: Tensor, measure: int) -> Tensor:
        queries, candidates = queries.contiguous(), candidates.contiguous()
        ctx.save_for_backward(queries, candidates)
        ctx.measure = measure
        (pool_count, row_count, width), column_count = queries.shape, candidates.shape[1]
        scores = queries.new_empty(pool_count, row_count, column_count)
        # Large blocks reuse more loads; small blocks give more programs to run in parallel.
        if scores.numel() > 2**18 and row_count > 1:
            block_rows, block_columns, block_width = 32, 32, 4
        else:
            block_rows = 1
            block_columns = triton.next_power_of_2(min(column_count, 16))
            block_width = 128
        row_blocks = triton.cdiv(row_count, block_rows)
        grid = (pool_count * row_blocks * triton.cdiv(column_count, block_columns),)
        blocks = block_rows, block_columns, block_width
        _compute_scores[grid](
            queries, candidates, scores, row_count, column_count, width, measure, *blocks
        )
        return scores

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, None]:
        queries, candidates = ctx.saved_tensors
        # Every measure is symmetric, so one kernel gives both gradients.
        return (
            _compute_gradient(queries, candidates, grad_output, ctx.measure),
            _compute_gradient(candidates, queries, grad_output.mT, ctx.measure),
            None,
        )


def _compute_gradient(vectors: Tensor, others: Tensor, grad_output: Tensor, measure: int) -> Tensor:
    (pool_count, row_count, width), column_count = vectors.shape, others.shape[1]
    gradient = torch.empty_like(vectors)
    block_width = triton.next_power_of_2(width // 2 if measure == pairs.MODULI else width)
    block_columns = min(max(1, _BLOCK_FLOATS // block_width), triton.next_power_of_2(column_count))
    sizes = row_count, column_count, *grad_output.stride(), width
    _accumulate_gradient[(pool_count * row_count,)](
        vectors, others, grad_output, gradient, *sizes, measure, block_columns, block_width
    )
    return gradient


@triton.jit(do_not_specialize=["row_count", "column_count"])
def _compute_scores(
    queries,
    candidates,
    scores,
    row_count,
    column_count,
    width: tl.constexpr,
    measure: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
):
    term_count: tl.constexpr = width // 2 if measure == MODULI else width
    job = tl.program_id(0).to(tl.int64)
    row_blocks = tl.cdiv(row_count, BLOCK_ROWS)
    column_blocks = tl.cdiv(column_count, BLOCK_COLUMNS)
    pool = job // (row_blocks * column_blocks)
    row = (job % row_blocks * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS))[:, None, None]
    column = (job // row_blocks % column_blocks * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS))[
        None, :, None
    ]
    # Out-of-bounds indices read the last vector again, and their scores are not stored.
    query = queries + (pool * row_count + tl.minimum(row, row_count - 1)) * width
    candidate = candidates + (pool * column_count + tl.minimum(column, column_count - 1)) * width
    total = tl.zeros((BLOCK_ROWS, BLOCK_COLUMNS, BLOCK_WIDTH), tl.float32)
    for start in range(0, term_count, BLOCK_WIDTH):
        i = start + tl.arange(0, BLOCK_WIDTH)[None, None, :]
        a, b = tl.load(query + i, i < term_count, 0.0), tl.load(candidate + i, i < term_count, 0.0)
        if measure == DOT:
            total += a * b
        elif measure == L1:
            total += tl.abs(a - b)
        elif measure == L2:
            total += (a - b) * (a - b)
        else:
            imaginary = tl.load(query + term_count + i, i < term_count, 0.0) - tl.load(
                candidate + term_count + i, i < term_count, 0.0
            )
            total += tl.where(
                i < term_count, tl.sqrt((a - b) * (a - b) + imaginary * imaginary + TINY), 0.0
            )
    score = tl.sum(total, 2, keep_dims=True)
    if measure != DOT:
        score = -tl.sqrt(score + TINY) if measure == L2 else -score
    tl.store(
        scores + (pool * row_count + row) * column_count + column,
        score,
        (row < row_count) & (column < column_count),
    )


@triton.jit(
    do_not_specialize=["row_count", "column_count", "pool_stride", "row_stride", "column_stride"]
)
def _accumulate_gradient(
    vectors,
    others,
    grad_output,
    gradient,
    row_count,
    column_count,
    pool_stride,
    row_stride,
    column_stride,
    width: tl.constexpr,
    measure: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
):
    term_count: tl.constexpr = width // 2 if measure == MODULI else width
    job, i = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK_WIDTH)[None, :]
    pool, offset = job // row_count, job * width + i
    grad_output += pool * pool_stride + job % row_count * row_stride
    grad_real = tl.zeros((BLOCK_COLUMNS, BLOCK_WIDTH), tl.float32)
    grad_imaginary = tl.zeros((BLOCK_COLUMNS, BLOCK_WIDTH), tl.float32)
    for start in range(0, column_count, BLOCK_COLUMNS):
        column = start + tl.arange(0, BLOCK_COLUMNS)[:, None].to(tl.int64)
        other = others + (pool * column_count + column) * width + i
        in_bounds = (column < column_count) & (i < term_count)
        weight = tl.load(grad_output + column * column_stride, column < column_count, 0.0)
        direction = tl.load(other, in_bounds, 0.0)
        if measure != DOT:
            direction -= tl.load(vectors + offset, i < term_count, 0.0)
        if measure == L1:
            direction = (direction > 0).to(tl.float32) - (direction < 0).to(tl.float32)
        elif measure == L2:
            weight /= tl.sqrt(tl.sum(direction * direction, 1, keep_dims=True) + TINY)
        elif measure == MODULI:
            imaginary = tl.load(other + term_count, in_bounds, 0.0) - tl.load(
                vectors + offset + term_count, i < term_count, 0.0
            )
            weight = weight / tl.sqrt(direction * direction + imaginary * imaginary + TINY)
            grad_imaginary += weight * imaginary
        grad_real += weight * direction
    tl.store(gradient + offset, tl.sum(grad_real, 0, keep_dims=True), i < term_count)
    if measure == MODULI:
        tl.store(
            gradient + offset + term_count,
            tl.sum(grad_imaginary, 0, keep_dims=True),
            i < term_count,
        )
