"""Scoring triples as answers to both of their queries, and checking the scores."""

from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from tercet.common.errors import TercetError
from tercet.evaluation.link import build_query_tiles, compute_tile_size
from tercet.evaluation.task import Ranker, Scorer
from tercet.graph.graph import Side

if TYPE_CHECKING:
    from tercet.models.base import Model

_TILE_MB = 64


def require_finite_scores(scores: Tensor, model: Model) -> Tensor:
    """Return `scores`, or raise TercetError if one is NaN or infinite."""
    if not scores.isfinite().all():
        raise TercetError(f"{model.name} gave NaN or infinite scores.")
    return scores


class TwoSidedScorer:
    """Scores triples of ids with `model.scorer`. Arguments and results are on the CPU.

    Attributes:
        has_two_sides: Whether the head query of a triple may score it differently from its tail
            query. False also if that score would need a ranking that is too costly.
        needs_ranking: Whether a head-query score comes from ranking all entities.
    """

    def __init__(self, model: Model) -> None:
        from tercet.models.embedding.base import EmbeddingModel  # avoids an import cycle

        self._model, self._device = model, model.thresholds.device
        self.scorer: Scorer = model.scorer
        if isinstance(model, EmbeddingModel) and self.scorer is model:
            self.has_two_sides, self.needs_ranking = model.options.reciprocal, False
        else:
            self.has_two_sides, self.needs_ranking = not model.costly_ranking, True

    @cached_property
    def ranker(self) -> Ranker:
        return self.scorer.ranker()

    def score_tail_queries(self, triples: Tensor) -> Tensor:
        """The score [n] of each of `triples` [n, 3] as an answer to its tail query."""
        scores = self.scorer.score_triples(triples.to(self._device))
        return require_finite_scores(scores.cpu(), self._model)

    def score_head_queries(self, triples: Tensor) -> Tensor:
        """The score [n] of each of `triples` [n, 3] as an answer to its head query."""
        if self.needs_ranking:
            scores = self._select_from_rankings(triples, Side.HEAD)
        else:
            scores = self.scorer.score_triples(triples.to(self._device), side=Side.HEAD).cpu()  # type: ignore[call-arg]
        return require_finite_scores(scores, self._model)

    def _select_from_rankings(self, triples: Tensor, side: Side) -> Tensor:
        entity_count, scores = len(self._model.graph.entities), torch.empty(len(triples))
        tile_size = compute_tile_size(entity_count, _TILE_MB)
        for tile in build_query_tiles(triples, side, entity_count, tile_size):
            rows = self.ranker(tile.anchors.to(self._device), tile.relations.to(self._device), side)
            answers = triples[tile.triple_indices, side.answer_column]
            scores[tile.triple_indices] = rows[tile.query_indices, answers].float().cpu()
        return scores
