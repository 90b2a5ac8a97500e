"""Grid search, on validation, for the boost and power that combine rules with a model's scores."""

from collections.abc import Callable
from copy import deepcopy
from itertools import product

import numpy as np
import torch
from torch import Tensor

from tercet.evaluation.task import Task
from tercet.graph.graph import Side
from tercet.inject.injectable import InjectableModel
from tercet.inject.post import (
    ComponentRanker,
    ComponentScorer,
    RuleAugmentedScorer,
    ScoreComponents,
)
from tercet.inject.settings import InjectSettings

RELATIVE_BOOSTS = (0, 1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 16)  # multiples of `estimate_score_scale`
POWERS = (0.5, 1.0)
_SCALE_SAMPLE_SIZE = 1024  # training facts


def search_fusion_parameters(
    model: InjectableModel,
    premise_thresholds: Tensor,
    settings: InjectSettings,
    create_validation_task: Callable[[], Task],
    metric: str,
) -> tuple[float, float]:
    """Return (boost, power). Each that is None in `settings` is chosen to maximise `metric`."""
    if settings.boost is not None and settings.power is not None:
        return settings.boost, settings.power
    if settings.boost is None:
        score_scale = estimate_score_scale(model)
        boosts = [score_scale * factor for factor in RELATIVE_BOOSTS]
    else:
        boosts = [settings.boost]
    grid = list(product(boosts, POWERS if settings.power is None else [settings.power]))
    components = _CachingComponentScorer(model, premise_thresholds, settings.predicted)
    metric_values = _evaluate_grid(components, grid, create_validation_task(), metric)
    return grid[int(np.argmax(metric_values))]


def estimate_score_scale(model: InjectableModel) -> float:
    """Return the mean score difference between training facts and their relation corruptions.

    The result is at least the standard deviation of the facts' scores.
    """
    train = model.graph.train
    generator = torch.Generator().manual_seed(0)
    indices = torch.randint(len(train), (2, _SCALE_SAMPLE_SIZE), generator=generator)
    facts, corruptions = train[indices]
    corruptions[:, ::2] = facts[:, ::2]  # the fact's entities with another fact's relation
    fact_scores = model.score_triples(facts.to(model.device))
    corruption_scores = model.score_triples(corruptions.to(model.device))
    mean_difference = float(fact_scores.mean() - corruption_scores.mean())
    return max(mean_difference, float(fact_scores.std()), 1e-6)


class _CachingComponentScorer(ComponentScorer):
    """Returns its first result, whatever the arguments, until `cached` is reset to None."""

    cached: ScoreComponents | None = None

    def score_triples(self, triples: Tensor) -> ScoreComponents:
        if self.cached is None:
            self.cached = super().score_triples(triples)
        return self.cached

    def build_ranker(self, entity_count: int | None) -> ComponentRanker:
        build_uncached_ranker = super().build_ranker

        def score_candidates(anchors: Tensor, relations: Tensor, side: Side) -> ScoreComponents:
            if self.cached is None:
                self.cached = build_uncached_ranker(entity_count)(anchors, relations, side)
            return self.cached

        return score_candidates


def _evaluate_grid(
    components: _CachingComponentScorer, grid: list[tuple[float, float]], task: Task, metric: str
) -> list[float]:
    """Return the `metric` of `task` for each (boost, power) in `grid`.

    One copy of the task per grid point runs in lockstep, so that each part is scored only once.
    """
    trials = [task, *(deepcopy(task) for _ in grid[1:])]
    for trial, (boost, power) in zip(trials, grid, strict=True):
        trial.start_local_evaluation(RuleAugmentedScorer(components, boost, power))
    with torch.no_grad():
        for part in range(task.part_count):
            components.cached = None
            for trial in trials:
                trial.update(part)
    return [trial.finish_evaluation().metrics[metric] for trial in trials]
