# mypy: disable-error-code="import-not-found,import-untyped,no-untyped-def"
"""The Triton backend of `rows.update_rows`. It sorts the ids; the first of equal ids updates."""

from math import log

import torch
import triton
import triton.language as tl
from torch import Tensor

from tercet.kernels import rows

ADAGRAD, ADAM, FREE, BALL = map(
    tl.constexpr, (rows.ADAGRAD, rows.ADAM, rows.UNCONSTRAINED, rows.BALL)
)
_MEAN_RATE, _SQUARE_RATE, _EPSILON = map(
    tl.constexpr, (1 - rows.BETA1, 1 - rows.BETA2, rows.EPSILON)
)
_LOG_BETA1, _LOG_BETA2 = tl.constexpr(log(rows.BETA1)), tl.constexpr(log(rows.BETA2))
_MAX_PAIRWISE_SORT_COUNT = 8192  # up to here, comparing all pairs is faster than a radix sort


def update_rows(
    table: Tensor,
    moments: Tensor,
    update_counts: Tensor,
    ids: Tensor,
    gradients: Tensor,
    parameters: rows.UpdateParameters,
) -> None:
    id_count, width = gradients.shape
    if id_count <= _MAX_PAIRWISE_SORT_COUNT:
        sorted_ids, order = torch.empty_like(ids), torch.empty_like(ids)
        _sort_ids[(triton.cdiv(id_count, 4),)](
            ids.contiguous(), sorted_ids, order, update_counts, id_count, 4, 1024
        )
    else:
        sorted_ids, order = ids.sort(stable=True)
        is_first = (sorted_ids.diff(prepend=sorted_ids.new_full((1,), -1)) > 0).long()
        update_counts.index_add_(0, sorted_ids.clamp_min(0), is_first)
    # A constraint needs the entire row in one program.
    block_width = triton.next_power_of_2(
        min(width, 1024) if parameters.constraint == rows.UNCONSTRAINED else width
    )
    tensors = table, moments, update_counts, sorted_ids, order, gradients.contiguous()
    scalars = (
        id_count,
        float(parameters.learning_rate),
        float(1 - parameters.learning_rate * parameters.weight_decay),
    )
    block_ids = min(64, max(1, 4096 // block_width))
    constants = width, parameters.method, parameters.constraint, block_ids, block_width
    _update_rows[(id_count, triton.cdiv(width, block_width))](*tensors, *scalars, *constants)


@triton.jit(do_not_specialize=["id_count"], do_not_specialize_on_alignment=["ids"])
def _sort_ids(
    ids,
    sorted_ids,
    order,
    update_counts,
    id_count,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_IDS: tl.constexpr,
):
    """A stable sort that ranks each id by counting. It also increments each row's update count."""
    index = tl.program_id(0) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
    row_ids = tl.load(ids + index, index < id_count, -1).to(tl.int32)
    smaller = tl.zeros((BLOCK_ROWS, BLOCK_IDS), tl.int32)
    duplicates = tl.zeros((BLOCK_ROWS, BLOCK_IDS), tl.int32)
    for start in range(0, id_count, BLOCK_IDS):
        other_index = start + tl.arange(0, BLOCK_IDS)[None, :]
        other_ids = tl.load(ids + other_index, other_index < id_count, 2**31 - 1).to(tl.int32)
        smaller += (other_ids < row_ids[:, None]).to(tl.int32)
        duplicates += ((other_ids == row_ids[:, None]) & (other_index < index[:, None])).to(
            tl.int32
        )
    duplicate_count = tl.sum(duplicates, 1)
    rank, is_first = tl.sum(smaller, 1) + duplicate_count, (duplicate_count == 0) & (row_ids >= 0)
    tl.store(sorted_ids + rank, row_ids, index < id_count)
    tl.store(order + rank, index, index < id_count)
    tl.atomic_add(update_counts + row_ids, 1, is_first, sem="relaxed")


@triton.jit
def _compute_bias_correction(exponent):
    """Adam's 1 - beta^t as 1 - exp(`exponent`), accurate near zero."""
    series = -exponent * (1 + exponent / 2 * (1 + exponent / 3))
    return tl.where(exponent > -0.02, series, 1 - tl.exp(exponent))


@triton.jit(do_not_specialize=["id_count"])
def _update_rows(
    table,
    moments,
    update_counts,
    ids,
    order,
    gradients,
    id_count,
    learning_rate,
    decay_factor,
    width: tl.constexpr,
    method: tl.constexpr,
    constraint: tl.constexpr,
    BLOCK_IDS: tl.constexpr,
    BLOCK_WIDTH: tl.constexpr,
):
    index, i = tl.program_id(0), tl.program_id(1) * BLOCK_WIDTH + tl.arange(0, BLOCK_WIDTH)
    row, in_bounds = tl.load(ids + index), i < width
    if row <= tl.load(ids + index - 1, index > 0, -1):  # a duplicate id, or padding
        return
    step = tl.load(gradients + tl.load(order + index) * width + i, in_bounds, 0.0)
    index += 1
    while tl.load(ids + index, index < id_count, -1) == row:
        other_index = index + tl.arange(0, BLOCK_IDS)[:, None]
        is_duplicate = tl.load(ids + other_index, other_index < id_count, -1) == row
        sources = (
            gradients + tl.load(order + other_index, other_index < id_count, 0) * width + i[None, :]
        )
        step += tl.sum(tl.load(sources, is_duplicate & in_bounds[None, :], 0.0), 0)
        index += BLOCK_IDS
    values = tl.load(table + row * width + i, in_bounds, 0.0)
    row_moments = moments + row * method * width + i
    if method == ADAGRAD:
        square = tl.load(row_moments, in_bounds, 0.0) + step * step
        step /= tl.sqrt(square) + _EPSILON
        tl.debug_barrier()  # several threads may read one element
        tl.store(row_moments, square, in_bounds)
    elif method == ADAM:
        mean = tl.load(row_moments, in_bounds, 0.0)
        square = tl.load(row_moments + width, in_bounds, 0.0)
        mean = mean + _MEAN_RATE * (step - mean)
        square = square + _SQUARE_RATE * (step * step - square)
        step_count = tl.load(update_counts + row).to(tl.float32)
        step = (
            mean
            / _compute_bias_correction(step_count * _LOG_BETA1)
            / (tl.sqrt(square / _compute_bias_correction(step_count * _LOG_BETA2)) + _EPSILON)
        )
        tl.debug_barrier()
        tl.store(row_moments, mean, in_bounds)
        tl.store(row_moments + width, square, in_bounds)
    values = decay_factor * values - learning_rate * step
    if constraint != FREE:
        values /= tl.maximum(tl.sqrt(tl.sum(values * values)), 1.0 if constraint == BALL else 1e-12)
    tl.debug_barrier()
    tl.store(table + row * width + i, values, in_bounds)
