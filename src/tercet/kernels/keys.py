"""Lookups in sorted integer keys, where a triple's key is its query's base key plus its answer."""

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tercet.kernels import gpu, jit

# Every loss has zero gradient at this score. Unlike -inf, a softmax of only this score is finite.
MASKED_SCORE = -1e30
_SEARCH_BATCH_SIZE = 32  # binary searches that are interleaved


def expand_ranges(starts: Tensor, stops: Tensor) -> tuple[Tensor, Tensor]:
    """For each value in the concatenated ranges [start, stop): its range's index, and the value."""
    if jit.supports_tensor(starts):
        segment_ids, values = jit.call_kernel(_expand_ranges, starts, stops)
        return torch.from_numpy(segment_ids), torch.from_numpy(values)
    sizes = stops - starts
    segment_ids = torch.repeat_interleave(sizes)
    offsets = stops - sizes.cumsum(0)
    return segment_ids, torch.arange(len(segment_ids), device=starts.device) + offsets[segment_ids]


@jit.serial
def _expand_ranges(starts: ndarray, stops: ndarray) -> tuple[ndarray, ndarray]:
    total_size = 0
    for segment in range(len(starts)):
        total_size += stops[segment] - starts[segment]
    segment_ids, values = np.empty(total_size, np.int64), np.empty(total_size, np.int64)
    index = 0
    for segment in range(len(starts)):
        for value in range(starts[segment], stops[segment]):
            segment_ids[index], values[index] = segment, value
            index += 1
    return segment_ids, values


def contains_keys(sorted_keys: Tensor, query_keys: Tensor) -> Tensor:
    indices = torch.searchsorted(sorted_keys, query_keys).clamp_max(len(sorted_keys) - 1)
    return sorted_keys[indices] == query_keys


def mask_known_positives(
    scores: Tensor, sorted_keys: Tensor, base_keys: Tensor, candidates: Tensor
) -> Tensor:
    """`scores` [B, N] with MASKED_SCORE where base key [B] plus candidate is in `sorted_keys`.

    `candidates` [P, N] ascend along N, and each of the P pools serves B / P consecutive rows.
    `scores` may be overwritten.
    """
    if jit.supports_tensor(scores) or gpu.supports_tensor(scores):
        # This bypasses autograd: the losses already give MASKED_SCORE no gradient.
        scores = scores.contiguous()
        if gpu.supports_tensor(scores):
            gpu.keys.mask_known_positives(scores, sorted_keys, base_keys, candidates)
        else:
            jit.call_kernel(_mask_rows, scores, sorted_keys, base_keys, candidates)
        return scores
    query_keys = base_keys.view(len(candidates), -1, 1) + candidates.unsqueeze(1)
    is_known = contains_keys(sorted_keys, query_keys).view(scores.shape)
    return scores.masked_fill(is_known, MASKED_SCORE)


@jit.parallel
def _mask_rows(scores: ndarray, keys: ndarray, base_keys: ndarray, candidates: ndarray) -> None:
    rows_per_pool = len(scores) // len(candidates)
    for job in jit.prange((len(scores) + _SEARCH_BATCH_SIZE - 1) // _SEARCH_BATCH_SIZE):
        first_row = np.int64(job) * _SEARCH_BATCH_SIZE
        starts = find_predecessors(keys, base_keys[first_row : first_row + _SEARCH_BATCH_SIZE])
        for i in range(len(starts)):
            row = first_row + i
            _mask_row(
                scores[row], keys, starts[i], base_keys[row], candidates[row // rows_per_pool]
            )


@jit.serial
def find_predecessors(sorted_keys: ndarray, query_keys: ndarray) -> ndarray:
    """For each query key, the index of the last smaller key, or 0 if there is none.

    The binary searches are interleaved and branchless, so that their cache misses overlap.
    """
    indices, length = np.zeros(len(query_keys), np.int64), len(sorted_keys)
    while length > 1:
        half = length >> 1
        for i in range(len(query_keys)):
            indices[i] += half * (sorted_keys[indices[i] + half] < query_keys[i])
        length -= half
    return indices


@jit.serial_without_refcount
def _mask_row(
    scores: ndarray, keys: ndarray, index: int, base_key: int, candidates: ndarray
) -> None:
    """A galloping intersection of `keys[index:]` and `candidates`; the shorter sets the cost."""
    column = 0
    while index < len(keys) and column < len(candidates):
        answer = keys[index] - base_key
        if answer > candidates[-1]:
            return
        if answer == candidates[column]:
            scores[column] = MASKED_SCORE
            column += 1
        elif answer > candidates[column]:
            column = find_lower_bound(candidates, answer, column, len(candidates))
        else:
            step = 1
            while index + step < len(keys) and keys[index + step] < base_key + candidates[column]:
                step *= 2
            index = find_lower_bound(
                keys, base_key + candidates[column], index + 1, min(index + step, len(keys))
            )


@jit.serial_without_refcount
def find_lower_bound(sorted_values: ndarray, target: int, low: int, high: int) -> int:
    """The first index in [low, high) whose value is at least `target`, or else `high`."""
    while low < high:
        middle = (low + high) >> 1
        if sorted_values[middle] < target:
            low = middle + 1
        else:
            high = middle
    return low
