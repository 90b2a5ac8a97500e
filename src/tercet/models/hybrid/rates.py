"""Times samples of a hybrid's work, to estimate the duration of its stages."""

from collections.abc import Collection
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tercet.common.budget import TimeBudget
from tercet.evaluation.task import Ranker
from tercet.graph.graph import Graph, Side, create_empty_triples
from tercet.models.hybrid.examples import build_examples
from tercet.models.hybrid.features import FeatureExtractor
from tercet.models.hybrid.optimization import BATCH_SIZE, MIN_STEPS, fit_reranker
from tercet.models.hybrid.reranker import Reranker
from tercet.rules.queries import UniqueQueries

_SLICES_PER_SIDE = 4
_MAX_SLICE_QUERIES, _MAX_SLICE_SCORES = 192, 2**23
_MAX_SAMPLE_SECONDS = 2.0


class QueryCounts(NamedTuple):
    """The numbers of distinct queries that the evaluation of one split scores."""

    ranking: float
    classification: float


def count_queries(graph: Graph, split: str, tasks: Collection[str]) -> QueryCounts:
    facts, negatives = graph.get_facts(split), graph.get_labelled_negatives(split)

    def count_distinct_queries(triples: Tensor, side: Side) -> int:
        return len(UniqueQueries(triples.numpy(), side, len(graph.entities)).directed_relations)

    has_ranking = "link" in tasks or "map" in tasks
    ranking_count = sum(count_distinct_queries(facts, side) for side in Side)
    # Half of the generated negatives replace the head, which gives a new tail query.
    generated_count = 0 if len(negatives) else len(facts) / 2
    labeled_count = count_distinct_queries(torch.cat([facts, negatives]), Side.TAIL)
    return QueryCounts(
        ranking=ranking_count if has_ranking else 0,
        classification=labeled_count + generated_count if "classify" in tasks else 0,
    )


def measure_query_seconds(
    ranker: Ranker, graph: Graph, budget: TimeBudget, device: torch.device
) -> float:
    """Return the seconds per query, on slices of the validation queries in evaluation order.

    Queries of one relation share work, so a random sample would overestimate the time.
    """
    slice_size = int(np.clip(_MAX_SLICE_SCORES // len(graph.entities), 1, _MAX_SLICE_QUERIES))
    queries = [UniqueQueries(graph.valid.numpy(), side, len(graph.entities)) for side in Side]

    def rank_slice(side: Side, indices: ndarray) -> None:
        anchors = torch.from_numpy(queries[side].anchors[indices]).to(device)
        relations = torch.from_numpy(queries[side].directed_relations[indices] // 2).to(device)
        ranker(anchors, relations, side)[0, 0].item()  # synchronizes a GPU

    rank_slice(Side.TAIL, np.arange(1))  # compiles the kernels
    start_time, query_count = budget.clock.read_seconds(), 0
    # A golden-ratio sequence, so that the positions are evenly spread if the loop ends early.
    for position in (np.arange(_SLICES_PER_SIDE) * 0.382 + 0.5) % 1:
        for side in Side:
            total_count = len(queries[side].anchors)
            count = min(slice_size, total_count)
            rank_slice(side, np.arange(count) + int(position * (total_count - count)))
            query_count += count
        seconds = budget.clock.read_seconds() - start_time
        if seconds > _MAX_SAMPLE_SECONDS or query_count >= 2 * len(graph.valid):
            break
    return seconds / query_count


def measure_fitting_seconds(
    reranker: Reranker, extractor: FeatureExtractor, graph: Graph, budget: TimeBudget
) -> float:
    """Return the training seconds per example and epoch, measured on a copy of `reranker`."""
    example = build_examples(extractor, graph.valid[:1], create_empty_triples(), 1, seed=0)
    reranker = deepcopy(reranker).cpu()

    def run_min_steps(batch_size: int) -> None:
        indices = torch.zeros(batch_size, dtype=torch.int64)
        fit_reranker(reranker, example, indices, epochs=0, learning_rate=0.01)

    with torch.random.fork_rng(devices=[]):
        run_min_steps(1)  # imports and warms up the optimizer
        seconds = budget.measure_seconds(lambda: run_min_steps(BATCH_SIZE))
    return seconds / (MIN_STEPS * BATCH_SIZE)
