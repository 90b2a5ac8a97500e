"""The probability and the verdict that users get for a triple, whichever side they query.

    probability = sigmoid(slope * (mean score of both sides - threshold)) * plausibility

The benchmark protocol is separate: it classifies by the tail-query score and `Model.thresholds`.
"""

from functools import cached_property
from math import nextafter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tercet.evaluation.classification import TripleClassification
from tercet.evaluation.plausibility import GraphStatistics, compute_plausibility, fit_gates
from tercet.evaluation.suite import EvaluationSuite
from tercet.evaluation.thresholds import fit_slope, fit_thresholds
from tercet.models.scores import TwoSidedScorer

if TYPE_CHECKING:
    from tercet.models.base import Model

VERDICTS_KEY = "verdicts"  # in `Model.extras`
# The validation facts to fit on, if scoring needs rankings. Each costs about three queries.
MAX_RANKED_FACTS, MAX_INDUCTIVE_FACTS = 1000, 400
_MIN_RELATION_EXAMPLES = 20  # relations with fewer share one offset


class Verdicts(NamedTuple):
    probabilities: Tensor  # [n]
    is_true: Tensor  # [n]: whether the probability is at least 0.5


def fit_verdict_state(model: Model, suite: EvaluationSuite) -> dict[str, Any]:
    """The state that `VerdictClassifier` reads. `model` must have its benchmark thresholds."""
    state = {
        "gates": fit_gates(suite.graph),
        "two_sided": _fit_two_sided_scaling(model, suite, MAX_RANKED_FACTS),
    }
    state["inductive"] = state["two_sided"]
    if model.inductive and model.core is not model:  # its embedding does not apply to a new graph
        transferred = model.transfer_to_graph(suite.graph)
        state["inductive"] = _fit_two_sided_scaling(transferred, suite, MAX_INDUCTIVE_FACTS)
    return state


def _fit_two_sided_scaling(
    model: Model, suite: EvaluationSuite, max_ranked_facts: int
) -> dict[str, Any] | None:
    """Platt scaling for the mean margin of both sides; None if the model has one side.

    A margin is a score minus `model.thresholds`. Those were fitted on all validation facts, so a
    sample suffices for the `offsets` [R] that are added to them.
    """
    scorer, graph = TwoSidedScorer(model), suite.graph
    if not scorer.has_two_sides:
        return None
    fraction = suite.validation_fraction
    if scorer.needs_ranking:
        fraction *= min(1, max_ranked_facts / len(graph.valid))
    task = TripleClassification(graph, "valid", fraction=fraction)
    triples, relation_count = task.triples, len(graph.relations)
    scores = scorer.score_tail_queries(triples), scorer.score_head_queries(triples)
    margins = _compute_mean_margins(model, triples, *scores)
    is_frequent = triples[:, 1].bincount(minlength=relation_count) >= _MIN_RELATION_EXAMPLES
    group_ids = np.where(is_frequent, np.arange(relation_count), relation_count)
    groups = group_ids[triples[:, 1].numpy()]
    examples = margins.numpy(), task.labels, groups, relation_count + 1
    offsets = fit_thresholds(*examples)[group_ids]
    return {"offsets": torch.from_numpy(offsets), "slope": fit_slope(*examples)}


def _compute_mean_margins(
    model: Model, triples: Tensor, tail_scores: Tensor, head_scores: Tensor
) -> Tensor:
    return tail_scores / 2 + head_scores / 2 - model.thresholds.cpu()[triples[:, 1]]


class VerdictClassifier:
    """Classifies triples with the state that `trained_model` stored in `calibrate`.

    Without that state, as for click logs and checkpoints of earlier releases, it applies the
    benchmark thresholds to the tail-query score.

    Args:
        model: `trained_model`, or its copy for another graph.
        scorer: The scorer of `model`.
    """

    def __init__(self, model: Model, trained_model: Model, scorer: TwoSidedScorer) -> None:
        self._model, self._trained_model, self._scorer = model, trained_model, scorer
        self._state = trained_model.extras.get(VERDICTS_KEY)

    def classify_triples(self, triples: Tensor, tail_scores: Tensor) -> Verdicts:
        """Classify `triples` [n, 3], whose tail-query scores are `tail_scores` [n]."""
        verdicts = self._apply_benchmark_thresholds(triples, tail_scores)
        if self._state is None:
            return verdicts
        is_new_graph = self._model is not self._trained_model
        if scaling := self._state["inductive" if is_new_graph else "two_sided"]:
            verdicts = self._classify_by_both_sides(triples, tail_scores, scaling)
        probabilities, is_true = verdicts
        # The sigmoid of a tiny negative margin rounds to 0.5.
        probabilities = probabilities.where(is_true, probabilities.clamp_max(nextafter(0.5, 0)))
        support = self._statistics.compute_support(triples)
        probabilities *= compute_plausibility(support, self._state["gates"])
        return Verdicts(probabilities, probabilities >= 0.5)

    def _apply_benchmark_thresholds(self, triples: Tensor, scores: Tensor) -> Verdicts:
        model, relations = self._model, triples[:, 1]
        probabilities = model.compute_probabilities(scores, relations)
        return Verdicts(probabilities, scores >= model.thresholds[relations])

    def _classify_by_both_sides(
        self, triples: Tensor, tail_scores: Tensor, scaling: dict[str, Any]
    ) -> Verdicts:
        model, head_scores = self._model, self._scorer.score_head_queries(triples)
        margins = _compute_mean_margins(model, triples, tail_scores, head_scores)
        margins = margins.double() - scaling["offsets"][triples[:, 1]]
        verdicts = Verdicts((scaling["slope"] * margins).sigmoid(), margins >= 0)
        if not self._scorer.needs_ranking:
            return verdicts
        # A ranking does not hide a triple that is in the graph, so `scaling` does not apply to it.
        # Rules penalize such a fact on a side where the query has one answer, so the higher score
        # counts. A path model could follow the fact itself, but its `score_triples` hides it.
        scores = tail_scores if model.rules is None else tail_scores.maximum(head_scores)
        fact_verdicts = self._apply_benchmark_thresholds(triples, scores)
        is_fact = self._statistics.contains_triples(triples)
        return Verdicts(
            fact_verdicts.probabilities.where(is_fact, verdicts.probabilities),
            fact_verdicts.is_true.where(is_fact, verdicts.is_true),
        )

    @cached_property
    def _statistics(self) -> GraphStatistics:
        graph, training_graph = self._model.graph, self._trained_model.graph
        facts, entity_count = graph.train, len(graph.entities)
        if graph is not training_graph:
            # A new graph may be too small to show its types. The disjoint union has both graphs'.
            id_offsets = torch.tensor([entity_count, 0, entity_count])
            facts = torch.cat([facts, training_graph.train + id_offsets])
            entity_count += len(training_graph.entities)
        return GraphStatistics(facts, entity_count, len(graph.relations))
