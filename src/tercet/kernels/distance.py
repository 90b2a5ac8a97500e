"""Scores of queries against their pool's candidates, under each measure of `pairs`."""

from typing import Any

import numpy as np
import torch
from numpy import float32, ndarray
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from tercet.kernels import gpu, jit, pairs
from tercet.kernels.pairs import DOT, L1, L2, MODULI, SQRT_EPSILON
from tercet.kernels.product import compute_dot_products

_TILE_CANDIDATES = 128  # so that their transposed copy stays in cache
_TILE_QUERIES = 32  # so that they stay in cache with their gradients
_MIN_TILED_COUNT = 8  # with fewer vectors, a matrix product or a transposed tile is not faster
# Up to this size, one Triton launch is faster than the several launches of a matrix product.
_TRITON_MAX_MULTIPLICATIONS, _TRITON_MAX_CANDIDATES = 2**25, 1024


def compute_pairwise_scores(queries: Tensor, candidates: Tensor, measure: int) -> Tensor:
    """The scores [P, S, N] of `queries` [P, S, d] against `candidates` [P, N, d]."""
    candidate_count, needs_differences = candidates.shape[1], measure in (L1, MODULI)
    if jit.supports_tensor(queries) and (needs_differences or candidate_count < _MIN_TILED_COUNT):
        return _PairwiseScores.apply(queries.float(), candidates.float(), measure)
    if gpu.supports_tensor(queries):
        is_small = (
            queries.numel() * candidate_count <= _TRITON_MAX_MULTIPLICATIONS
            and candidate_count <= _TRITON_MAX_CANDIDATES
        )
        if needs_differences or is_small or (queries.shape[1] == 1 and len(queries) > 1):
            return gpu.distance.PairwiseScores.apply(queries.float(), candidates.float(), measure)
    if measure == DOT:
        return compute_dot_products(queries, candidates)
    if measure == L2:
        return _compute_l2_scores(queries.float(), candidates.float())
    if measure == L1:
        return -torch.cdist(queries, candidates, p=1)
    # Recomputing the [P, S, N, d] differences in the backward pass keeps them out of memory.
    chunks = queries.split(max(1, 2**24 // candidates.numel()), dim=1)
    scores = [
        checkpoint(_compute_moduli_scores, chunk, candidates, use_reentrant=False)
        for chunk in chunks
    ]
    return torch.cat(scores, 1)


def _compute_moduli_scores(queries: Tensor, candidates: Tensor) -> Tensor:
    real, imaginary = (queries.unsqueeze(2) - candidates.unsqueeze(1)).chunk(2, dim=-1)
    return -(real.square() + imaginary.square() + SQRT_EPSILON).sqrt().sum(-1)


def _compute_l2_scores(queries: Tensor, candidates: Tensor) -> Tensor:
    # The expansion |q|^2 + |c|^2 - 2 q.c cancels too many digits for bfloat16.
    with torch.autocast(queries.device.type, enabled=False):
        if jit.supports_tensor(queries):
            return _L2Scores.apply(queries, candidates)
        squares = queries.square().sum(-1, keepdim=True) + candidates.square().sum(-1).unsqueeze(1)
        return (
            -(squares - 2 * compute_dot_products(queries, candidates))
            .clamp_min(SQRT_EPSILON)
            .sqrt()
        )


class _L2Scores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, candidates: Tensor) -> Tensor:
        scores = compute_dot_products(queries, candidates)
        jit.call_kernel(_convert_dot_to_l2, queries, candidates, scores)
        if any(ctx.needs_input_grad):
            ctx.save_for_backward(queries, candidates, scores.clone())
        return scores

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor]:
        queries, candidates, scores = ctx.saved_tensors
        # Below 1e-4, rounding error dominates a distance and its direction.
        scales = grad_output / scores.clamp_max(-1e-4)
        grad_queries = queries * scales.sum(2, keepdim=True)
        grad_candidates = candidates * scales.sum(1).unsqueeze(2)
        return (
            grad_queries.baddbmm_(scales, candidates, alpha=-1),
            grad_candidates.baddbmm_(scales.mT, queries, alpha=-1),
        )


@jit.parallel
def _convert_dot_to_l2(queries: ndarray, candidates: ndarray, scores: ndarray) -> None:
    pool_count, row_count, column_count = scores.shape
    squared_norms = np.empty((pool_count, column_count), float32)
    for job in jit.prange(pool_count * column_count):
        candidate = candidates[job // column_count, job % column_count]
        squared_norms[job // column_count, job % column_count] = pairs.score_pair(
            candidate, candidate, DOT
        )
    for job in jit.prange(pool_count * row_count):
        pool, row = job // row_count, job % row_count
        query_square = pairs.score_pair(queries[pool, row], queries[pool, row], DOT)
        candidate_squares, row_scores = squared_norms[pool], scores[pool, row]
        for column in range(column_count):
            square = query_square + candidate_squares[column] - float32(2) * row_scores[column]
            row_scores[column] = -np.sqrt(
                float32(SQRT_EPSILON) if square < float32(SQRT_EPSILON) else square
            )


class _PairwiseScores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, queries: Tensor, candidates: Tensor, measure: int) -> Tensor:
        ctx.save_for_backward(queries, candidates)
        ctx.measure = measure
        scores = queries.new_empty(*queries.shape[:2], candidates.shape[1])
        jit.call_kernel(_compute_scores, queries, candidates, measure, scores)
        return scores

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, None]:
        queries, candidates = ctx.saved_tensors
        # A single pool's candidates are split into shards, each with a separate query gradient.
        shard_count = 8 if len(queries) == 1 else 1
        grad_queries = queries.new_zeros(shard_count, *queries.shape)
        grad_candidates = candidates.new_zeros(candidates.shape)
        inputs = queries, candidates, ctx.measure, grad_output
        jit.call_kernel(_compute_gradients, *inputs, grad_queries, grad_candidates)
        return grad_queries.sum(0) if shard_count > 1 else grad_queries[0], grad_candidates, None


@jit.parallel
def _compute_scores(queries: ndarray, candidates: ndarray, measure: int, scores: ndarray) -> None:
    pool_count, row_count, column_count = scores.shape
    tile_count = (column_count + _TILE_CANDIDATES - 1) // _TILE_CANDIDATES
    for job in jit.prange(pool_count * tile_count):
        pool, start = job // tile_count, np.int64(job % tile_count) * _TILE_CANDIDATES
        if column_count >= _MIN_TILED_COUNT and row_count >= _MIN_TILED_COUNT:
            tile = candidates[pool, start : start + _TILE_CANDIDATES]
            _score_tile(queries[pool], tile, measure == MODULI, scores[pool], start)
            continue
        for row in range(row_count):
            for column in range(start, min(start + _TILE_CANDIDATES, column_count)):
                scores[pool, row, column] = pairs.score_pair(
                    queries[pool, row], candidates[pool, column], measure
                )


@jit.serial
def _score_tile(
    queries: ndarray, tile: ndarray, is_moduli: bool, scores: ndarray, start: int
) -> None:
    """L1 or MODULI with one SIMD lane per candidate, which needs no horizontal sums."""
    candidate_count, width = tile.shape
    half = width // 2
    # Padding to full SIMD vectors gives every candidate the same rounding, so equal vectors tie.
    lane_count = (candidate_count + 31) // 32 * 32
    transposed = np.zeros((width, lane_count), float32)
    for lane in range(candidate_count):
        for i in range(width):
            transposed[i, lane] = tile[lane, i]
    distances = np.empty(lane_count, float32)
    for row in range(len(queries)):
        query = queries[row]
        distances[:] = 0
        if is_moduli:
            for i in range(half):
                q0, q1 = query[i], query[half + i]
                for lane in range(lane_count):
                    difference = q0 - transposed[i, lane], q1 - transposed[half + i, lane]
                    distances[lane] += np.sqrt(pairs.compute_squared_modulus(*difference))
        else:
            for i in range(0, width - 3, 4):  # unrolled over four coordinates
                q0, q1, q2, q3 = query[i], query[i + 1], query[i + 2], query[i + 3]
                c0 = transposed[i]
                c1 = transposed[i + 1]
                c2 = transposed[i + 2]
                c3 = transposed[i + 3]
                for lane in range(lane_count):
                    distances[lane] += (
                        abs(q0 - c0[lane])
                        + abs(q1 - c1[lane])
                        + abs(q2 - c2[lane])
                        + abs(q3 - c3[lane])
                    )
            for i in range(width - width % 4, width):
                for lane in range(lane_count):
                    distances[lane] += abs(query[i] - transposed[i, lane])
        row_scores = scores[row, start : start + candidate_count]
        for lane in range(candidate_count):
            row_scores[lane] = -distances[lane]


@jit.parallel
def _compute_gradients(
    queries: ndarray,
    candidates: ndarray,
    measure: int,
    grad_output: ndarray,
    grad_queries: ndarray,
    grad_candidates: ndarray,
) -> None:
    shard_count, pool_count, row_count, _ = grad_queries.shape
    column_count = candidates.shape[1]
    for job in jit.prange(pool_count * shard_count):
        pool, shard = np.int64(job // shard_count), np.int64(job % shard_count)
        weights = np.empty(_TILE_QUERIES, float32)
        for start in range(0, row_count, _TILE_QUERIES):
            rows = slice(start, start + _TILE_QUERIES)
            tile, grad_tile = queries[pool, rows], grad_queries[shard, pool, rows]
            for column in range(
                column_count * shard // shard_count, column_count * (shard + 1) // shard_count
            ):
                for row in range(len(tile)):
                    weights[row] = grad_output[pool, start + row, column]
                candidate, grad_candidate = candidates[pool, column], grad_candidates[pool, column]
                pairs.add_gradients(candidate, tile, measure, weights, grad_candidate, grad_tile)
