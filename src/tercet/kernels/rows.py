"""A sparse optimizer step, which updates only the rows of a table that have gradients."""

from typing import NamedTuple

import numpy as np
import torch
from numpy import float32, ndarray
from torch import Tensor

from tercet.kernels import gpu, jit, pairs
from tercet.kernels.simd import BLOCK_SIZE, compute_sqrt, load_block, store_block

SGD, ADAGRAD, ADAM = range(3)  # each value is also the number of moments that the method stores
UNCONSTRAINED, BALL, SPHERE = range(
    3
)  # the constraint on a row's L2 norm: none, at most 1, exactly 1

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-10
# Indexed by a row's update count. After 18,000 updates, both corrections round to 1.
_BIAS_CORRECTIONS = (1 - np.array([BETA1, BETA2]) ** np.arange(18_000)[:, None]).astype(float32)
_MAX_CHUNK_COUNT = 32  # parallel jobs


class UpdateParameters(NamedTuple):
    method: int
    learning_rate: float
    weight_decay: float  # decoupled, as in AdamW
    constraint: int


def update_rows(
    table: Tensor,
    moments: Tensor,
    update_counts: Tensor,
    ids: Tensor,
    gradients: Tensor,
    parameters: UpdateParameters,
) -> None:
    """Apply `gradients` [n, d] to the rows `ids` [n] of `table` [rows, d], summing duplicate ids.

    Each row has separate optimizer state: `moments` [rows, method, d] and `update_counts` [rows].
    If `gpu.supports_tensor(table)`, the id -1 is padding and is skipped.
    """
    if jit.supports_tensor(table):
        jit.call_kernel(_update_rows, table, moments, update_counts, ids, gradients, *parameters)
        return
    if gpu.supports_tensor(table):
        gpu.rows.update_rows(table, moments, update_counts, ids, gradients, parameters)
        return
    method, learning_rate, weight_decay, constraint = parameters
    # Duplicates all compute the same new row: unlike `unique`, this needs no host synchronization.
    slots = torch.searchsorted(ids.sort().values, ids)
    step = torch.zeros_like(gradients).index_put_((slots,), gradients, accumulate=True)[slots]
    row_moments = moments[ids]
    if method == ADAGRAD:
        step = step / (row_moments[:, 0].addcmul_(step, step).sqrt() + EPSILON)
    elif method == ADAM:
        update_counts[ids] += 1
        counts = update_counts[ids].unsqueeze(1)
        mean = row_moments[:, 0].lerp_(step, 1 - BETA1) / (1 - BETA1**counts)
        square = row_moments[:, 1].lerp_(step.square(), 1 - BETA2) / (1 - BETA2**counts)
        step = mean / (square.sqrt() + EPSILON)
    moments[ids] = row_moments
    table[ids] = constrain_rows(
        table[ids] * (1 - learning_rate * weight_decay) - learning_rate * step, constraint
    )


def constrain_rows(rows: Tensor, constraint: int) -> Tensor:
    if constraint == UNCONSTRAINED:
        return rows
    return rows / rows.norm(dim=1, keepdim=True).clamp_min(1 if constraint == BALL else 1e-12)


@jit.serial
def _group_duplicates(ids: ndarray) -> tuple[ndarray, ndarray]:
    """The first index of each unique id, and for each index the next one with its id, or -1."""
    capacity = 4  # of a hash table with linear probing
    while capacity < 2 * len(ids):
        capacity *= 2
    last_indices, next_indices = np.full(capacity, -1, np.int32), np.full(len(ids), -1, np.int32)
    first_indices, unique_count = np.empty(len(ids), np.int32), 0
    for index in range(len(ids)):
        slot = (ids[index] * 2654435761 >> 8) & (capacity - 1)
        while last_indices[slot] >= 0 and ids[last_indices[slot]] != ids[index]:
            slot = (slot + 1) & (capacity - 1)
        if last_indices[slot] < 0:
            first_indices[unique_count] = index
            unique_count += 1
        else:
            next_indices[last_indices[slot]] = index
        last_indices[slot] = index
    return first_indices[:unique_count], next_indices


@jit.parallel
def _update_rows(
    table: ndarray,
    moments: ndarray,
    update_counts: ndarray,
    ids: ndarray,
    gradients: ndarray,
    method: int,
    learning_rate: float,
    weight_decay: float,
    constraint: int,
) -> None:
    first_indices, next_indices = _group_duplicates(ids)
    chunk_count = min(_MAX_CHUNK_COUNT, len(first_indices))
    for job in jit.prange(chunk_count):
        gradient_sum, chunk = np.empty(table.shape[1], float32), np.int64(job)
        for group in range(
            len(first_indices) * chunk // chunk_count,
            len(first_indices) * (chunk + 1) // chunk_count,
        ):
            first_index = first_indices[group]
            prefetched_row = ids[first_indices[min(group + 3, len(first_indices) - 1)]]
            jit.prefetch_row(table[prefetched_row])
            for moment in range(method):
                jit.prefetch_row(moments[prefetched_row, moment])
            gradient = gradients[first_index]
            index = next_indices[first_index]
            row = ids[first_index]
            while index >= 0:
                _add_vectors(gradient, gradients[index], gradient_sum)
                gradient, index = gradient_sum, next_indices[index]
            update_counts[row] += 1
            _update_row(
                table[row],
                moments[row],
                update_counts[row],
                gradient,
                method,
                learning_rate,
                weight_decay,
            )
            if constraint != UNCONSTRAINED:
                _constrain_row(table[row], constraint)


@jit.serial_without_refcount
def _add_vectors(left: ndarray, right: ndarray, output: ndarray) -> None:
    for i in range(0, len(output), BLOCK_SIZE):
        store_block(output, i, load_block(left, i) + load_block(right, i))


@jit.serial_without_refcount
def _update_row(
    row: ndarray,
    moments: ndarray,
    update_count: int,
    gradient: ndarray,
    method: int,
    learning_rate: float,
    weight_decay: float,
) -> None:
    decay_factor = float32(1 - learning_rate * weight_decay)
    step_size, square_scale = float32(learning_rate), float32(1)
    if method == ADAM:
        corrections = _BIAS_CORRECTIONS[min(update_count, len(_BIAS_CORRECTIONS) - 1)]
        step_size, square_scale = step_size / corrections[0], float32(1) / corrections[1]
    for i in range(0, len(row), BLOCK_SIZE):
        step = load_block(gradient, i)
        if method == ADAGRAD:
            square = load_block(moments[0], i) + step * step
            store_block(moments[0], i, square)
            step = step / (compute_sqrt(square) + float32(EPSILON))
        elif method == ADAM:
            mean, square = load_block(moments[0], i), load_block(moments[1], i)
            mean += float32(1 - BETA1) * (step - mean)
            square += float32(1 - BETA2) * (step * step - square)
            store_block(moments[0], i, mean)
            store_block(moments[1], i, square)
            step = mean / (compute_sqrt(square * square_scale) + float32(EPSILON))
        store_block(row, i, decay_factor * load_block(row, i) - step_size * step)


@jit.serial_without_refcount
def _constrain_row(row: ndarray, constraint: int) -> None:
    norm = np.sqrt(pairs.score_pair(row, row, pairs.DOT))
    scale = float32(1 / max(norm, 1.0 if constraint == BALL else 1e-12))
    for i in range(0, len(row), BLOCK_SIZE):
        store_block(row, i, scale * load_block(row, i))
