"""Counting the candidates that outscore or tie with an answer, and top-k selection."""

import numpy as np
import torch
from numpy import float32, ndarray
from torch import Tensor

from tercet.kernels import gpu, jit

# The columns of `count_competing_scores`. RAW columns are unfiltered; no tie counts the answer.
RAW_BETTER, RAW_TIED, BETTER, TIED, NOT_FINITE = range(5)
_MAX_INSERTION_COUNT = 2000  # for a larger k, sorting the row is faster than insertion


def count_competing_scores(
    scores: Tensor, rows: Tensor, answers: Tensor, known_rows: Tensor, known_answers: Tensor
) -> Tensor:
    """Counts [n, 5], in the columns named above, for n `answers` to the queries of `scores` [Q, E].

    Answer i belongs to row `rows[i]`. The pairs (`known_rows`, `known_answers`) list every true
    answer once, including these n; the filtered columns exclude them. Both row lists ascend.
    """
    if jit.supports_tensor(scores):
        counts = rows.new_empty(len(rows), 5)
        boundaries = torch.arange(len(scores) + 1)
        offsets = torch.searchsorted(rows, boundaries), torch.searchsorted(known_rows, boundaries)
        jit.call_kernel(_count_competing_scores, scores, answers, known_answers, *offsets, counts)
        return counts
    if gpu.supports_tensor(scores):
        return gpu.ranks.count_competing_scores(scores, rows, answers, known_rows, known_answers)
    is_negative = torch.ones_like(scores, dtype=torch.bool)
    is_negative[known_rows, known_answers] = False
    chunk_counts = []
    chunks = zip(rows.split(len(scores)), answers.split(len(scores)), strict=True)
    for chunk_rows, chunk_answers in chunks:
        row_scores, filter_mask = scores[chunk_rows], is_negative[chunk_rows]
        answer_scores = row_scores.gather(1, chunk_answers.unsqueeze(1))
        is_better, is_tied = row_scores > answer_scores, row_scores == answer_scores
        is_not_finite = ~row_scores.isfinite()
        masks = is_better, is_tied, is_better & filter_mask, is_tied & filter_mask, is_not_finite
        chunk_counts.append(torch.stack([mask.sum(1) for mask in masks], dim=1))
    counts = torch.cat(chunk_counts)
    counts[:, RAW_TIED] -= 1
    return counts


@jit.parallel
def _count_competing_scores(
    scores: ndarray,
    answers: ndarray,
    known_answers: ndarray,
    answer_offsets: ndarray,
    known_offsets: ndarray,
    counts: ndarray,
) -> None:
    for row in jit.prange(len(scores)):
        known_scores = np.empty(known_offsets[row + 1] - known_offsets[row], float32)
        for i in range(len(known_scores)):
            known_scores[i] = scores[row, known_answers[known_offsets[row] + i]]
        for i in range(answer_offsets[row], answer_offsets[row + 1]):
            answer_score = scores[row, answers[i]]
            better, equal, not_finite = _compare_scores(scores[row], answer_score)
            known_better, known_equal, _ = _compare_scores(known_scores, answer_score)
            counts[i, RAW_BETTER], counts[i, RAW_TIED] = better, equal - 1
            counts[i, BETTER], counts[i, TIED] = better - known_better, equal - known_equal
            counts[i, NOT_FINITE] = not_finite


@jit.serial
def _compare_scores(scores: ndarray, answer_score: float32) -> tuple[int, int, int]:
    """How many `scores` exceed `answer_score`, equal it, and are not finite."""
    better = equal = not_finite = 0
    # Float counters use all eight SIMD lanes, and are exact within a chunk.
    for start in range(0, len(scores), 2**20):
        chunk = scores[start : start + 2**20]
        chunk_better = chunk_equal = chunk_not_finite = float32(0)
        for i in range(len(chunk)):
            chunk_better += float32(chunk[i] > answer_score)
            chunk_equal += float32(chunk[i] == answer_score)
            chunk_not_finite += float32(not abs(chunk[i]) < float32(np.inf))
        better = better + int(chunk_better)
        equal = equal + int(chunk_equal)
        not_finite = not_finite + int(chunk_not_finite)
    return better, equal, not_finite


def find_top_candidates(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The `count` highest scores in each row of `scores` [Q, E] and their columns, descending."""
    if not jit.supports_tensor(scores) or count > _MAX_INSERTION_COUNT:
        top_scores, columns = scores.sort(dim=1, descending=True, stable=True)
        return top_scores[:, :count], columns[:, :count]
    top_scores = scores.new_full((len(scores), count), -torch.inf)
    columns = torch.zeros(top_scores.shape, dtype=torch.int64)
    jit.call_kernel(_find_top_candidates, scores, top_scores, columns)
    return top_scores, columns


@jit.parallel
def _find_top_candidates(scores: ndarray, top_scores: ndarray, columns: ndarray) -> None:
    for row in jit.prange(len(scores)):
        _insert_top_scores(scores[row], top_scores[row], columns[row])


@jit.serial
def _insert_top_scores(scores: ndarray, top_scores: ndarray, columns: ndarray) -> None:
    """An insertion sort. A vectorized pass skips the chunks with no score above the threshold."""
    for start in range(0, len(scores), 256):
        chunk, threshold, above_count = scores[start : start + 256], top_scores[-1], float32(0)
        for i in range(len(chunk)):
            above_count += float32(not chunk[i] <= threshold)
        for i in range(len(chunk) if above_count else 0):
            score, rank = chunk[i], len(top_scores) - 1
            if score <= top_scores[rank]:
                continue
            # As in `torch.sort`, NaN ranks first, so that the caller detects it.
            while (
                rank > 0
                and not score <= top_scores[rank - 1]
                and not np.isnan(top_scores[rank - 1])
            ):
                top_scores[rank], columns[rank] = top_scores[rank - 1], columns[rank - 1]
                rank -= 1
            if not np.isnan(top_scores[rank]):
                top_scores[rank], columns[rank] = score, start + i
