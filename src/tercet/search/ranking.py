"""Evaluates search personalization by the rank of the click in each reranked list."""

from math import ceil
from typing import Any

import torch
from torch import Tensor

from tercet.evaluation.task import Report, Task
from tercet.models import Model
from tercet.search.lists import ClickGraph, ResultLists

_CHUNK_SIZE = 16384  # results scored at a time
_ENGINE_WEIGHT_GRID = torch.linspace(1, 0, 21)  # the first is the search engine's order alone


def get_blend_weights(model: Model) -> Tensor:
    """Return the weights [2] of a result's score and of the search engine's order."""
    return model.extras.get("search", {}).get("blend", torch.tensor([1.0, 0.0]))


def score_results(model: Model, triples: Tensor, *arguments: Any) -> Tensor:
    """Call `model.score_triples`, but score 0 where the user is untrained or has the id -1."""
    users = triples[:, 1]
    is_known = (users >= 0) & model.known_relation_mask[users]
    scores = model.thresholds.new_zeros(len(triples))
    scores[is_known] = model.score_triples(triples[is_known], *arguments)
    return scores


def blend_scores(scores: Tensor, engine_ranks: Tensor, blend_weights: Tensor) -> Tensor:
    """Combine the model's `scores` [n] with the search engine's ranks [n], in float64."""
    score_weight, engine_weight = blend_weights
    return score_weight * scores.double() - engine_weight * engine_ranks.double().log()


def compute_click_ranks(scores: Tensor, lists: ResultLists) -> Tensor:
    """Return the rank [lists] of each list's top-scored click among its unclicked results.

    A tie counts as half a rank.
    """
    list_ids, clicked = lists.list_ids, lists.clicked
    click_scores = scores.new_zeros(len(lists))
    click_scores.scatter_reduce_(0, list_ids[clicked], scores[clicked], "amax", include_self=False)
    rank_increments = ((scores - click_scores[list_ids]).sign() + 1) / 2 * ~clicked
    return 1 + list_ids.bincount(rank_increments.double())


class ListRanking(Task):
    """Ranks each list by the model, by the search engine, and by their blend."""

    scorer: Model

    def __init__(self, graph: ClickGraph, split: str, blend: bool, selecting: bool = False) -> None:
        self.lists, self.fits_blend = graph.lists[split], blend
        super().__init__(torch.zeros(len(self.lists.ranks)), split, graph.relations, selecting)
        self.part_count = ceil(len(self.outcomes) / _CHUNK_SIZE)

    def update(self, part: int) -> None:
        rows = slice(part * _CHUNK_SIZE, (part + 1) * _CHUNK_SIZE)
        self.outcomes[rows] = score_results(self.scorer, self.lists.triples[rows].to(self.device))

    def store_calibration(self) -> None:
        if self.fits_blend:
            blend_weights = self._fit_blend_weights(self.get_finite_outcomes())
            self.scorer.extras.setdefault("search", {})["blend"] = blend_weights

    def compute(self) -> dict[str, Report]:
        model_scores, lists = self.get_finite_outcomes(), self.lists
        blend_weights = get_blend_weights(self.scorer)
        if self.is_selecting and self.fits_blend:
            blend_weights = self._fit_blend_weights(model_scores)
        scores_by_prefix = {
            self.prefix: blend_scores(model_scores, lists.ranks, blend_weights),
            f"{self.prefix}/model": model_scores,
            f"{self.prefix}/engine": -lists.ranks.double(),
        }
        report = Report()
        for prefix, scores in scores_by_prefix.items():
            ranks = compute_click_ranks(scores, lists)
            values_by_metric = {"mrr": ranks.reciprocal(), "hits@1": (ranks <= 1).double()}
            for metric, values in values_by_metric.items():
                report.metrics[f"{prefix}/{metric}"] = float(values.mean())
                report.outcomes[f"{prefix}/{metric}"] = values.numpy()
        return {"report": report}

    def _fit_blend_weights(self, scores: Tensor) -> Tensor:
        """Return the weights [2] that maximize MRR; of several that tie, the median.

        Except for epoch selection, they must exceed the MRR of the search engine's order by two
        standard errors. Otherwise the result is the weights of that order alone.
        """
        lists = self.lists
        list_means = lists.list_ids.bincount(scores.double()) / lists.list_ids.bincount()
        score_std = (scores - list_means[lists.list_ids]).square().mean().sqrt().clamp_min(1e-6)
        score_weights = (1 - _ENGINE_WEIGHT_GRID) / score_std
        grid = torch.stack([score_weights, _ENGINE_WEIGHT_GRID], dim=1).float()
        reciprocal_ranks = 1 / torch.stack(
            [
                compute_click_ranks(blend_scores(scores, lists.ranks, weights), lists)
                for weights in grid
            ]
        )
        totals = reciprocal_ranks.sum(1)
        best_index = int((totals == totals.max()).nonzero().median())
        gains = reciprocal_ranks[best_index] - reciprocal_ranks[0]
        is_significant = gains.mean() > 2 * gains.std(correction=0) / len(gains) ** 0.5
        return grid[best_index if is_significant or self.is_selecting else 0]
