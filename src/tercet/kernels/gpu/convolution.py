# mypy: disable-error-code="import-not-found,import-untyped,no-untyped-def"
"""The Triton backend of `kernels.convolution`."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor


class ArgmaxWindows(torch.autograd.Function):
    """The window [n, F, K] of `columns` [n, d, 3] that maximizes each filter of `weights` [K, F].

    The selection gives `weights` no gradient.
    """

    @staticmethod
    def forward(ctx: Any, columns: Tensor, weights: Tensor) -> Tensor:
        (batch_size, row_count, _), (window_numel, filter_count) = columns.shape, weights.shape
        windows = columns.new_empty(batch_size, filter_count, window_numel)
        argmax = columns.new_empty(batch_size, filter_count, dtype=torch.int32)
        tensors = columns.contiguous(), weights.contiguous(), windows, argmax
        grid = (batch_size, triton.cdiv(filter_count, 128))
        _find_argmax_windows[grid](
            *tensors, row_count, filter_count, window_numel, 128, num_warps=1
        )
        ctx.save_for_backward(argmax)
        ctx.shape = columns.shape
        return windows

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None]:
        (batch_size, row_count, _), (_, filter_count, window_numel) = ctx.shape, grad_output.shape
        grad_columns = grad_output.new_empty(ctx.shape)
        tensors = grad_output.contiguous(), *ctx.saved_tensors, grad_columns
        grid = (batch_size, triton.cdiv(row_count, 256))
        _compute_gradient[grid](*tensors, row_count, filter_count, window_numel, 256, num_warps=1)
        return grad_columns, None


@triton.jit
def _find_argmax_windows(
    columns,
    weights,
    windows,
    argmax,
    row_count: tl.constexpr,
    filter_count: tl.constexpr,
    window_numel: tl.constexpr,
    BLOCK_FILTERS: tl.constexpr,
):
    example = tl.program_id(0).to(tl.int64)
    f = tl.program_id(1) * BLOCK_FILTERS + tl.arange(0, BLOCK_FILTERS)
    columns += example * row_count * 3
    filters = ()
    for k in tl.static_range(window_numel):
        filters += (tl.load(weights + k * filter_count + f, f < filter_count, 0.0),)  # type: ignore[assignment]
    maximum = tl.full((BLOCK_FILTERS,), -float("inf"), tl.float32)
    max_row = tl.zeros((BLOCK_FILTERS,), tl.int32)
    for row in tl.range(row_count - window_numel // 3 + 1, loop_unroll_factor=8):
        response = tl.zeros((BLOCK_FILTERS,), tl.float32)
        for k in tl.static_range(window_numel):
            response += filters[k] * tl.load(columns + 3 * row + k)
        # NaN must propagate, so it replaces the maximum and is never replaced.
        is_unchanged = response <= maximum
        max_row = tl.where(is_unchanged | (maximum != maximum), max_row, row)
        maximum = tl.maximum(maximum, response, propagate_nan=tl.PropagateNan.ALL)
    index = example * filter_count + f
    tl.store(argmax + index, max_row, f < filter_count)
    for k in tl.static_range(window_numel):
        tl.store(
            windows + index * window_numel + k, tl.load(columns + 3 * max_row + k), f < filter_count
        )


@triton.jit
def _compute_gradient(
    grad_output,
    argmax,
    grad_columns,
    row_count: tl.constexpr,
    filter_count: tl.constexpr,
    window_numel: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
):
    """Each row gathers from the filters that selected it; atomic adds are not deterministic."""
    example = tl.program_id(0).to(tl.int64)
    row = tl.program_id(1) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    zeros = tl.zeros((BLOCK_ROWS,), tl.float32)
    left, middle, right = zeros, zeros, zeros
    for f in tl.range(filter_count, loop_unroll_factor=4):
        max_row = tl.load(argmax + example * filter_count + f)
        grad_window = grad_output + (example * filter_count + f) * window_numel
        for j in tl.static_range(window_numel // 3):
            is_selected = (row == max_row + j).to(tl.float32)
            left += is_selected * tl.load(grad_window + 3 * j)
            middle += is_selected * tl.load(grad_window + 3 * j + 1)
            right += is_selected * tl.load(grad_window + 3 * j + 2)
    grad_columns += (example * row_count + row) * 3
    tl.store(grad_columns, left, row < row_count)
    tl.store(grad_columns + 1, middle, row < row_count)
    tl.store(grad_columns + 2, right, row < row_count)
