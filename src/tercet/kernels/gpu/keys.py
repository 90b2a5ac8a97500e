# mypy: disable-error-code="import-not-found,import-untyped,no-untyped-def"
"""The Triton backend of `keys.mask_known_positives`."""

import triton
import triton.language as tl
from torch import Tensor

from tercet.kernels.keys import MASKED_SCORE

_MASKED_SCORE = tl.constexpr(MASKED_SCORE)


def mask_known_positives(
    scores: Tensor, keys: Tensor, base_keys: Tensor, candidates: Tensor
) -> None:
    row_count, column_count = scores.shape
    block_size = min(triton.next_power_of_2(column_count), 4096)
    tensors = scores, keys.contiguous(), base_keys.contiguous(), candidates.contiguous()
    grid = (row_count * triton.cdiv(column_count, block_size),)
    _mask_scores[grid](*tensors, len(keys), column_count, row_count // len(candidates), block_size)


@triton.jit
def find_lower_bound(values, length, target):
    """The first index whose value is at least `target`, by a 128-ary search of sorted `values`."""
    low, high = tl.zeros((), tl.int64), tl.zeros((), tl.int64) + length
    while low < high:
        stride = tl.cdiv(high - low, 128)
        index = low + stride * tl.arange(0, 128)
        smaller_count = tl.sum(
            ((index < high) & (tl.load(values + index, index < high) < target)).to(tl.int32)
        )
        high = tl.minimum(high, low + smaller_count * stride)
        low = tl.maximum(low, low + (smaller_count - 1) * stride + 1)
    return low


@triton.jit(
    do_not_specialize=["length", "column_count", "rows_per_pool"],
    do_not_specialize_on_alignment=["base_keys", "candidates"],
)
def _mask_scores(
    scores,
    keys,
    base_keys,
    candidates,
    length,
    column_count,
    rows_per_pool,
    BLOCK_SIZE: tl.constexpr,
):
    job, column_blocks = tl.program_id(0).to(tl.int64), tl.cdiv(column_count, BLOCK_SIZE)
    row, column = job // column_blocks, job % column_blocks * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    pool = candidates + row // rows_per_pool * column_count
    target = tl.load(base_keys + row) + tl.load(pool + tl.minimum(column, column_count - 1))
    start = find_lower_bound(keys, length, tl.min(target))
    range_size = find_lower_bound(keys, length, tl.max(target) + 1) - start
    if range_size > 0:
        index = tl.zeros((BLOCK_SIZE,), tl.int64) + start
        while range_size > 1:
            half = range_size // 2
            index += tl.where(tl.load(keys + index + half) <= target, half, 0)
            range_size -= half
        tl.store(
            scores + row * column_count + column,
            _MASKED_SCORE,
            (column < column_count) & (tl.load(keys + index) == target),
        )
