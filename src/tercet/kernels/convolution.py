"""A convolution over three columns, fused with max pooling so that its output is never stored."""

from typing import Any

import numpy as np
import torch
from numpy import float32, ndarray
from torch import Tensor

from tercet.kernels import gpu, jit

_CHUNK_SIZE = 16  # candidates that share one pass over the two query columns
_SHARD_COUNT = 8  # parallel jobs of the backward pass, each with a separate filter gradient
_MAX_OUTPUT_FLOATS = 2**24  # in memory at a time, in the PyTorch implementation


def convolve_max(queries: Tensor, candidates: Tensor, filters: Tensor) -> Tensor:
    """Each filter's maximum response [B, N, F] to each query and candidate, without padding.

    `queries` [B, d, 2] has the first two columns, `candidates` [B, N, d] has N choices of the
    third, and `filters` is [window, 3, F].
    """
    if jit.supports_tensor(candidates):
        return _ConvolveMax.apply(queries.float(), candidates.float(), filters)
    query_columns = queries.unsqueeze(1).expand(*candidates.shape, 2)
    columns = torch.cat([query_columns, candidates.unsqueeze(3)], dim=3).flatten(0, 1)
    weights = filters.flatten(0, 1)
    columns = columns.to(torch.promote_types(candidates.dtype, weights.dtype))
    if gpu.supports_tensor(candidates):
        windows = gpu.convolution.ArgmaxWindows.apply(columns, weights)
    else:
        windows = _gather_argmax_windows(columns, weights)
    return (windows * weights.T).sum(2).unflatten(0, candidates.shape[:2])


def _gather_argmax_windows(columns: Tensor, weights: Tensor) -> Tensor:
    """The window [n, F, K] of `columns` [n, d, 3] that maximizes each filter [K, F]."""
    windows = columns.flatten(1).unfold(1, len(weights), 3)
    with torch.no_grad():
        chunks = windows.split(max(1, _MAX_OUTPUT_FLOATS // (windows.shape[1] * weights.shape[1])))
        argmax = torch.cat([(chunk @ weights).argmax(1) for chunk in chunks])
    return windows.gather(1, argmax.unsqueeze(2).expand(-1, -1, len(weights)))


class _ConvolveMax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, candidates: Tensor, filters: Tensor) -> Tensor:
        maxima = candidates.new_full((*candidates.shape[:2], filters.shape[2]), -torch.inf)
        argmax = torch.zeros(maxima.shape, dtype=torch.int32)
        jit.call_kernel(_compute_maxima, queries, candidates, filters, maxima, argmax)
        ctx.save_for_backward(queries, candidates, filters, argmax)
        return maxima

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, ...]:
        queries, candidates, filters, argmax = ctx.saved_tensors
        grad_queries, grad_candidates = torch.zeros(queries.shape), torch.zeros(candidates.shape)
        grad_filters = torch.zeros(_SHARD_COUNT, *filters.shape)
        inputs = queries, candidates, filters, argmax, grad_output
        jit.call_kernel(_compute_gradients, *inputs, grad_queries, grad_candidates, grad_filters)
        return grad_queries, grad_candidates, grad_filters.sum(0)


@jit.parallel
def _compute_maxima(
    queries: ndarray, candidates: ndarray, filters: ndarray, maxima: ndarray, argmax: ndarray
) -> None:
    chunk_count = (candidates.shape[1] + _CHUNK_SIZE - 1) // _CHUNK_SIZE
    for job in jit.prange(len(candidates) * chunk_count):
        query, start = np.int64(job // chunk_count), np.int64(job % chunk_count) * _CHUNK_SIZE
        stop = start + _CHUNK_SIZE
        _scan_windows(
            queries[query],
            candidates[query, start:stop],
            filters,
            maxima[query, start:stop],
            argmax[query, start:stop],
        )


@jit.serial
def _scan_windows(
    query: ndarray, candidates: ndarray, filters: ndarray, maxima: ndarray, argmax: ndarray
) -> None:
    """Four windows at a time (index k), with one SIMD lane per filter (index f)."""
    window_size, _, filter_count = filters.shape
    last_row = len(query) - window_size
    query_sums = np.empty((4, filter_count), float32)
    candidate_sums = np.empty((4, filter_count), float32)
    for start in range(0, last_row + 1, 4):
        rows = start, min(start + 1, last_row), min(start + 2, last_row), min(start + 3, last_row)
        for k in range(4):
            output = query_sums[k]
            for j in range(window_size):
                w0, w1 = filters[j, 0], filters[j, 1]
                x0, x1 = query[rows[k] + j, 0], query[rows[k] + j, 1]
                for f in range(filter_count):
                    output[f] = (output[f] if j else float32(0)) + w0[f] * x0 + w1[f] * x1
        for candidate in range(len(candidates)):
            sums, column = query_sums, candidates[candidate]
            for j in range(1, window_size):
                for k in range(4):
                    for f in range(filter_count):
                        candidate_sums[k, f] = sums[k, f] + filters[j, 2, f] * column[rows[k] + j]
                sums = candidate_sums
            _update_maxima(sums, filters[0, 2], column, rows, maxima[candidate], argmax[candidate])


@jit.serial
def _update_maxima(
    sums: ndarray, weights: ndarray, column: ndarray, rows: Any, maxima: ndarray, argmax: ndarray
) -> None:
    """Add the term of each window's first row of `column` to `sums`, and take the maximum."""
    inputs = column[rows[0]], column[rows[1]], column[rows[2]], column[rows[3]]
    for f in range(len(weights)):
        maximum, max_row = maxima[f], argmax[f]
        for k in range(4):
            response = sums[k, f] + weights[f] * inputs[k]
            is_unchanged = response <= maximum  # false for NaN, which must propagate
            maximum = maximum if is_unchanged else response
            max_row = np.int32(max_row if is_unchanged else np.int32(rows[k]))
        maxima[f], argmax[f] = maximum, max_row


@jit.parallel
def _compute_gradients(
    queries: ndarray,
    candidates: ndarray,
    filters: ndarray,
    argmax: ndarray,
    grad_output: ndarray,
    grad_queries: ndarray,
    grad_candidates: ndarray,
    grad_filters: ndarray,
) -> None:
    window_size, _, filter_count = filters.shape
    for job in jit.prange(_SHARD_COUNT):
        shard = np.int64(job)
        for query in range(
            len(candidates) * shard // _SHARD_COUNT, len(candidates) * (shard + 1) // _SHARD_COUNT
        ):
            for candidate in range(candidates.shape[1]):
                for j in range(window_size):
                    for f in range(filter_count):
                        gradient = grad_output[query, candidate, f]
                        row = np.uint64(argmax[query, candidate, f] + j)
                        grad_queries[query, row, 0] += gradient * filters[j, 0, f]
                        grad_queries[query, row, 1] += gradient * filters[j, 1, f]
                        grad_candidates[query, candidate, row] += gradient * filters[j, 2, f]
                        grad_filters[shard, j, 0, f] += gradient * queries[query, row, 0]
                        grad_filters[shard, j, 1, f] += gradient * queries[query, row, 1]
                        grad_filters[shard, j, 2, f] += gradient * candidates[query, candidate, row]
