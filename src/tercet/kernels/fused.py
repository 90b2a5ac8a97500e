"""Scores, mask, loss and gradients in one CPU kernel, for few negatives per positive.

With few negatives, one PyTorch call for each of those costs several times their arithmetic.
"""

from typing import Any

import numpy as np
import torch
from numpy import float32, ndarray
from torch import Tensor

from tercet.kernels import bloom_filter, jit, keys, losses, pairs, simd

_MAX_SHARED_NEGATIVES = 24  # with more negatives in a shared pool, matrix products are faster


def supports_shapes(queries: Tensor, candidates: Tensor) -> bool:
    pool_count, negative_count, _ = candidates.shape
    return (
        jit.supports_tensor(queries)
        and pool_count > 1
        and (negative_count <= _MAX_SHARED_NEGATIVES or queries.shape[1] == 1)
    )


def compute_fused_loss(
    queries: Tensor,
    answers: Tensor,
    candidates: Tensor,
    measure: int,
    mask_arguments: tuple[Tensor, Tensor, Tensor],
    weights: Tensor,
    parameters: losses.LossParameters,
) -> Tensor:
    """The contrastive loss of `queries` [P, S, d] against `answers` and `candidates` [P, N, d].

    `mask_arguments` are the last three arguments of `keys.mask_known_positives`.
    """
    sorted_keys, base_keys, candidate_ids = mask_arguments
    filter_words = bloom_filter.get_filter(sorted_keys)
    arguments = measure, filter_words, sorted_keys, base_keys, candidate_ids, weights, *parameters
    inputs = queries.float(), answers.float(), candidates.float()
    return losses.PrecomputedGradient.apply(_compute_loss_cpu, arguments, *inputs)


def _compute_loss_cpu(
    queries: Tensor, answers: Tensor, candidates: Tensor, *arguments: Any
) -> tuple[Tensor, ...]:
    pool_losses, grad_queries = torch.empty(len(queries)), torch.empty(queries.shape)
    grad_answers, grad_candidates = torch.empty(answers.shape), torch.empty(candidates.shape)
    inputs = queries, answers.reshape(queries.shape), candidates
    outputs = pool_losses, grad_queries, grad_answers.view(queries.shape), grad_candidates
    jit.call_kernel(_compute_pool_losses, *inputs, *arguments, *outputs)
    return pool_losses, grad_queries, grad_answers, grad_candidates


@jit.parallel
def _compute_pool_losses(
    queries: ndarray,
    answers: ndarray,
    candidates: ndarray,
    measure: int,
    filter_words: ndarray,
    sorted_keys: ndarray,
    base_keys: ndarray,
    candidate_ids: ndarray,
    weights: ndarray,
    kind: int,
    margin: float,
    temperature: float,
    pool_losses: ndarray,
    grad_queries: ndarray,
    grad_answers: ndarray,
    grad_candidates: ndarray,
) -> None:
    pool_count, row_count, _ = queries.shape
    for job in jit.prange(pool_count):
        pool = np.int64(job)
        rows = slice(pool * row_count, (pool + 1) * row_count)
        pool_losses[pool] = _compute_pool_loss(
            (queries[pool], answers[pool], candidates[pool]),
            (grad_queries[pool], grad_answers[pool], grad_candidates[pool]),
            (measure, kind, margin, temperature),
            bloom_filter.find_known_pairs(
                sorted_keys, filter_words, base_keys[rows], candidate_ids[pool]
            ),
            weights[rows],
            np.empty(1 + candidates.shape[1], float32),
        )


@jit.serial_without_refcount
def _compute_pool_loss(
    vectors: Any, gradients: Any, options: Any, is_known: ndarray, weights: ndarray, buffer: ndarray
) -> float32:
    queries, answers, candidates = vectors
    grad_queries, grad_answers, grad_candidates = gradients
    measure, kind, margin, temperature = options
    scores, grad_positive, total_loss = buffer[1:], buffer[:1], float32(0)
    for column in range(len(candidates)):
        _clear_vector(grad_candidates[column])
    for row in range(len(queries)):
        query, grad_query, row_slice = queries[row], grad_queries[row], slice(row, row + 1)
        for column in range(len(candidates)):
            scores[column] = (
                keys.MASKED_SCORE
                if is_known[row, column]
                else pairs.score_pair(query, candidates[column], measure)
            )
        # This replaces `scores` by their gradient.
        loss, grad_positive[0] = losses.compute_row_loss(
            pairs.score_pair(query, answers[row], measure),
            scores,
            weights[row],
            kind,
            margin,
            temperature,
        )
        total_loss += loss
        _clear_vector(grad_query)
        _clear_vector(grad_answers[row])
        if loss != 0 or grad_positive[0] != 0:
            pairs.add_gradients(
                query,
                answers[row_slice],
                measure,
                grad_positive,
                grad_query,
                grad_answers[row_slice],
            )
            pairs.add_gradients(query, candidates, measure, scores, grad_query, grad_candidates)
    return total_loss


@jit.serial_without_refcount
def _clear_vector(vector: ndarray) -> None:
    for i in range(0, len(vector), simd.BLOCK_SIZE):
        simd.store_block(vector, i, simd.make_zero_block())
