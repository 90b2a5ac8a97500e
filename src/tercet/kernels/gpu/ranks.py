# mypy: disable-error-code="import-not-found,import-untyped,no-untyped-def"
"""The Triton backend of `ranks.count_competing_scores`: one pass over each answer's row."""

import triton
import triton.language as tl
from torch import Tensor

from tercet.kernels.gpu.keys import find_lower_bound


def count_competing_scores(
    scores: Tensor, rows: Tensor, answers: Tensor, known_rows: Tensor, known_answers: Tensor
) -> Tensor:
    counts = rows.new_empty(len(rows), 5)
    tensors = [tensor.contiguous() for tensor in (scores, rows, answers, known_rows, known_answers)]
    _count_scores[(len(rows),)](
        *tensors, counts, scores.shape[1], len(known_answers), 2048, num_warps=8
    )
    return counts


@triton.jit(
    do_not_specialize=["entity_count", "known_count"],
    do_not_specialize_on_alignment=["rows", "answers", "known_rows", "known_answers"],
)
def _count_scores(
    scores,
    rows,
    answers,
    known_rows,
    known_answers,
    counts,
    entity_count,
    known_count,
    BLOCK_SIZE: tl.constexpr,
):
    example, lanes = tl.program_id(0), tl.arange(0, BLOCK_SIZE)
    query = tl.load(rows + example)
    row, zeros = scores + query * entity_count, tl.zeros((BLOCK_SIZE,), tl.int32)
    answer_score = tl.load(row + tl.load(answers + example))
    better, equal, not_finite = zeros, zeros, zeros
    for start in range(0, entity_count, BLOCK_SIZE):
        in_bounds = start + lanes < entity_count
        score = tl.load(row + start + lanes, in_bounds, 0.0)
        better += (in_bounds & (score > answer_score)).to(tl.int32)
        equal += (in_bounds & (score == answer_score)).to(tl.int32)
        not_finite += tl.where(tl.abs(score) < float("inf"), 0, 1)
    output = counts + 5 * example  # in the order of the columns in kernels.ranks
    tl.store(output, tl.sum(better))
    tl.store(output + 1, tl.sum(equal) - 1)
    stop = find_lower_bound(known_rows, known_count, query + 1)
    for known_start in range(find_lower_bound(known_rows, known_count, query), stop, BLOCK_SIZE):
        in_bounds = known_start + lanes < stop
        score = tl.load(row + tl.load(known_answers + known_start + lanes, in_bounds, 0))
        better -= (in_bounds & (score > answer_score)).to(tl.int32)
        equal -= (in_bounds & (score == answer_score)).to(tl.int32)
    tl.store(output + 2, tl.sum(better))
    tl.store(output + 3, tl.sum(equal))
    tl.store(output + 4, tl.sum(not_finite))
