"""Triple classification: a triple is true if its score reaches the threshold of its relation."""

from math import ceil

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tercet.common.errors import TercetError
from tercet.evaluation.task import Report, Task, sample_rows
from tercet.evaluation.thresholds import (
    compute_sigmoid,
    fit_slope,
    fit_thresholds,
    group_by_relation,
)
from tercet.graph.graph import SPLITS, Graph
from tercet.graph.index import TripleIndex
from tercet.kernels.transfer import move_to_device

NEGATIVES_SEED = 0
_TRIPLES_PER_PART = 16384
_TYPED_ATTEMPTS, _MAX_ATTEMPTS = 10, 50  # to sample a corruption that is not a fact


class TripleClassification(Task):
    """Classifies the facts of `split` and its labelled negatives, or else generated ones.

    Args:
        fraction: Below 1, only this fixed sample of the facts and of the negatives is used.
    """

    def __init__(
        self, graph: Graph, split: str, selecting: bool = False, fraction: float = 1.0
    ) -> None:
        facts, negatives = graph.get_facts(split), graph.get_labelled_negatives(split)
        if not len(negatives):
            negatives = generate_negatives(graph, split)
        facts = sample_rows(facts, ceil(fraction * len(facts)))
        negatives = sample_rows(negatives, ceil(fraction * len(negatives)))
        triples = torch.cat([facts, negatives])
        super().__init__(torch.zeros(len(triples)), split, graph.relations, selecting)
        order = triples[:, 1].argsort(stable=True)
        self.triples, self.labels = triples[order], (order < len(facts)).numpy()
        self.part_count = ceil(len(triples) / _TRIPLES_PER_PART)

    def update(self, part_index: int) -> None:
        rows = slice(part_index * _TRIPLES_PER_PART, (part_index + 1) * _TRIPLES_PER_PART)
        triples = move_to_device(self.triples[rows], self.device)
        self.outcomes[rows] = self.scorer.score_triples(triples)

    def store_calibration(self) -> None:
        scores, relations = self.get_finite_outcomes().numpy(), self.triples[:, 1].numpy()
        examples = scores, self.labels, relations, len(self.relations)
        self.scorer.thresholds.copy_(torch.from_numpy(fit_thresholds(*examples)))
        self.scorer.calibration_slope.fill_(fit_slope(*examples))

    def compute(self) -> dict[str, Report]:
        scores, relations = self.get_finite_outcomes().numpy(), self.triples[:, 1].numpy()
        if self.is_selecting:
            thresholds = fit_thresholds(scores, self.labels, relations, len(self.relations))
        else:
            thresholds = self.scorer.thresholds.cpu().numpy()
        margins = scores.astype(np.float64) - thresholds[relations]
        report = Report(self._compute_metrics(margins, self.labels))
        if not self.is_selecting and (slope := float(self.scorer.calibration_slope)):
            error = compute_calibration_error(compute_sigmoid(slope * margins), self.labels)
            report.metrics[f"{self.prefix}/ece"] = error
        report.outcomes[f"{self.prefix}/accuracy"] = (margins >= 0) == self.labels
        for relation, indices in group_by_relation(relations).items():
            metrics = self._compute_metrics(margins[indices], self.labels[indices])
            report.per_relation[self.relations[relation]] = metrics
        return {"report": report}

    def _compute_metrics(self, margins: ndarray, labels: ndarray) -> dict[str, float]:
        verdicts = margins >= 0
        true_positive_count = (verdicts & labels).sum()
        positive_count, predicted_count = labels.sum(), verdicts.sum()
        metrics = {
            "accuracy": (verdicts == labels).mean(),
            "precision": true_positive_count / max(predicted_count, 1),
            "recall": true_positive_count / max(positive_count, 1),
            "f1": 2 * true_positive_count / max(positive_count + predicted_count, 1),
        }
        if 0 < positive_count < len(labels):
            metrics["auc"] = _compute_auc(margins[labels], margins[~labels])
        return {f"{self.prefix}/{name}": float(value) for name, value in metrics.items()}


def _compute_auc(positive_scores: ndarray, negative_scores: ndarray) -> float:
    """The probability that a positive outscores a negative. A tie counts as one half."""
    negative_scores = np.sort(negative_scores)
    lower_counts = negative_scores.searchsorted(positive_scores, "left")
    lower_or_equal_counts = negative_scores.searchsorted(positive_scores, "right")
    return float((lower_counts + lower_or_equal_counts).mean() / (2 * len(negative_scores)))


def compute_calibration_error(probabilities: ndarray, labels: ndarray) -> float:
    """The expected calibration error (ECE) over ten probability bins of equal width."""
    bins = np.minimum(10 * probabilities, 9).astype(int)
    return float(np.abs(np.bincount(bins, probabilities - labels)).sum() / len(labels))


def generate_negatives(graph: Graph, split: str) -> Tensor:
    """One false triple for each fact of `split`, the same for every model and run seed.

    The head or the tail is replaced by an entity that fills that slot of the relation in training,
    or by any entity if those all give facts. A fact whose corruptions are all facts is skipped.
    """
    sizes = len(graph.entities), len(graph.relations)
    known_facts = TripleIndex(graph.get_facts_up_to_split(split), *sizes)
    slot_lists = TripleIndex(graph.train, *sizes).list_slot_entities()
    starts, slot_entities, _ = (tensor.numpy() for tensor in slot_lists)
    # RandomState's stream is the same in every NumPy version.
    random = np.random.RandomState([NEGATIVES_SEED, SPLITS.index(split)])
    triples = graph.get_facts(split).numpy().copy()
    pending_indices = np.arange(len(triples))
    for attempt in range(_MAX_ATTEMPTS):
        candidates = triples[pending_indices]
        sides = random.randint(2, size=len(candidates))
        slots = sides * len(graph.relations) + candidates[:, 1]
        entities = random.randint(graph.count_entities_up_to_split(split), size=len(candidates))
        is_typed = (starts[slots] < starts[slots + 1]) & (attempt < _TYPED_ATTEMPTS)
        typed_slots = slots[is_typed]
        member_indices = random.randint(starts[typed_slots], starts[typed_slots + 1])
        entities[is_typed] = slot_entities[member_indices]
        candidates[np.arange(len(candidates)), 2 - 2 * sides] = entities
        is_false = ~known_facts.contains_triples(torch.from_numpy(candidates)).numpy()
        triples[pending_indices[is_false]] = candidates[is_false]
        pending_indices = pending_indices[~is_false]
    if len(pending_indices) == len(triples):
        raise TercetError(f"No false triple can be made from the {split} split: all are facts.")
    return torch.from_numpy(np.delete(triples, pending_indices, axis=0))
