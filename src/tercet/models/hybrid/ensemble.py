"""Scores queries with a feature extractor and one or more rerankers."""

from collections.abc import Callable, Sequence
from copy import deepcopy

import numpy as np
import torch
from numpy import float32, ndarray, uint64
from torch import Tensor

from tercet.evaluation.task import Ranker
from tercet.graph.graph import Side
from tercet.models.hybrid.features import FeatureExtractor, TopKCandidates
from tercet.models.hybrid.first_stage import Tile, compute_first_stage_scores
from tercet.models.hybrid.reranker import Reranker
from tercet.rules.language import encode_directed_relation
from tercet.rules.queries import UniqueQueries


def assign_folds(directed_relations: ndarray, anchors: ndarray, fold_count: int) -> ndarray:
    """Hash each query to a fold. Ensemble member i is not trained on the queries of fold i."""
    keys = (anchors.astype(uint64) << uint64(20)) + directed_relations.astype(uint64)
    return ((keys * uint64(0x9E3779B97F4A7C15) >> uint64(40)) % fold_count).astype(np.int64)


class EnsembleScorer:
    """Averages the scores of `rerankers`, on the CPU. Valid until their weights change.

    With `cross_fitted`, a query is scored only by the reranker that was not trained on it.
    """

    def __init__(
        self, extractor: FeatureExtractor, rerankers: Sequence[Reranker], cross_fitted: bool = False
    ) -> None:
        self.extractor, self.cross_fitted = extractor, cross_fitted
        self.rerankers = [
            reranker if reranker.linear.is_cpu else deepcopy(reranker).cpu()
            for reranker in rerankers
        ]
        directed_relations = torch.arange(rerankers[0].directed_relation_count)
        self._linear_weights = np.stack(  # [rerankers, directed relations, F1 + 1]
            [
                torch.column_stack(reranker.compute_linear_weights(directed_relations))
                for reranker in self.rerankers
            ]
        )

    def score_queries(
        self, directed_relations: ndarray, anchors: ndarray, entity_count: int
    ) -> ndarray:
        """Return the scores [Q, entity_count] of the first `entity_count` entities."""
        scores = np.empty((len(anchors), entity_count), float32)

        def write_scores(query_indices: ndarray, tile_scores: ndarray) -> None:
            scores[query_indices] = tile_scores[:, :entity_count]

        self._score_tiles(directed_relations, anchors, write_scores)
        return scores

    def ranker(self, entities: int | None) -> Ranker:
        entity_count = entities or self.extractor.edges.entity_count

        def rank_entities(anchors: Tensor, relations: Tensor, side: Side) -> Tensor:
            directed_relations = encode_directed_relation(relations.cpu().numpy(), side)
            scores = self.score_queries(directed_relations, anchors.cpu().numpy(), entity_count)
            return torch.from_numpy(scores).to(anchors.device)

        return rank_entities

    def score_triples(self, triples: Tensor) -> Tensor:
        """Return the score [n] of each of `triples` [n, 3] as an answer to its tail query."""
        queries = UniqueQueries(triples.cpu().numpy(), Side.TAIL, self.extractor.edges.entity_count)
        scores = np.empty(len(triples), float32)

        def write_scores(query_indices: ndarray, tile_scores: ndarray) -> None:
            triple_indices, rows, tails = queries.get_triples(query_indices)
            scores[triple_indices] = tile_scores[rows, tails]

        self._score_tiles(queries.directed_relations, queries.anchors, write_scores)
        return torch.from_numpy(scores).to(triples.device)

    @torch.no_grad()
    def _score_tiles(
        self,
        directed_relations: ndarray,
        anchors: ndarray,
        write_scores: Callable[[ndarray, ndarray], None],
    ) -> None:
        """Call `write_scores` with the query indices [Q] and the scores [Q, E] of each tile."""
        member_weights = self._compute_member_weights(directed_relations, anchors)
        # Relations without training facts share the last row of the per-relation parameters.
        last_row = self.rerankers[0].directed_relation_count - 1

        def score_first_stage(tile: Tile, candidates: TopKCandidates, _: ndarray) -> ndarray:
            weights = self._linear_weights[:, min(candidates.directed_relation, last_row)]
            mean_weights = member_weights[candidates.query_indices] @ weights
            return compute_first_stage_scores(tile, mean_weights)

        tiles = self.extractor.iterate_tiles(directed_relations, anchors, score_first_stage)
        for candidates, scores in tiles:
            indices = candidates.query_indices
            residuals = self._compute_residuals(
                np.minimum(directed_relations[indices], last_row), candidates
            )
            mean_residuals = (residuals * member_weights[indices, :, None]).sum(1)
            scores[candidates.get_matrix_indices()] += mean_residuals[candidates.is_present]
            write_scores(indices, scores)

    def _compute_member_weights(self, directed_relations: ndarray, anchors: ndarray) -> ndarray:
        """Return the weight [Q, rerankers] of each reranker in the score of each query."""
        count = len(self.rerankers)
        if self.cross_fitted:
            return np.eye(count, dtype=float32)[assign_folds(directed_relations, anchors, count)]
        return np.full((len(anchors), count), 1 / count, float32)

    def _compute_residuals(
        self, directed_relations: ndarray, candidates: TopKCandidates
    ) -> ndarray:
        """Return each reranker's residuals, as [Q, rerankers, K]."""
        arrays = candidates.features, candidates.rule_buckets, candidates.is_present
        inputs = [torch.from_numpy(array) for array in (directed_relations, *arrays)]
        return np.stack([reranker.compute_residuals(*inputs) for reranker in self.rerankers], 1)
