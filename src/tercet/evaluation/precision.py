"""Mean average precision: how well each relation's facts are ranked above its false triples."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy import ndarray

from tercet.evaluation.classification import TripleClassification, generate_negatives
from tercet.evaluation.task import Report
from tercet.evaluation.thresholds import group_by_relation
from tercet.graph.graph import Graph

NEGATIVES_PER_FACT = 10  # generated where the split has no labelled negatives


class AveragePrecision(TripleClassification):
    """`map` is the mean over the relations that have facts; `wmap` weights by their fact counts.

    Args:
        depth: If set, only this many top-ranked triples of each relation count.
    """

    def __init__(
        self, graph: Graph, split: str, depth: int | None = None, selecting: bool = False
    ) -> None:
        if not len(graph.get_labelled_negatives(split)):
            graph = _add_generated_negatives(graph, split)
        super().__init__(graph, split, selecting)
        self.depth = depth

    def compute(self) -> dict[str, Report]:
        scores, report, metric = self.get_finite_outcomes().numpy(), Report(), f"{self.prefix}/map"
        precisions, fact_counts = [], []
        for relation, indices in group_by_relation(self.triples[:, 1].numpy()).items():
            labels = self.labels[indices]
            if labels.any():
                precisions.append(compute_average_precision(scores[indices], labels, self.depth))
                fact_counts.append(labels.sum())
                report.per_relation[self.relations[relation]] = {metric: precisions[-1]}
        report.outcomes[metric] = np.array(precisions)
        report.metrics[metric] = float(np.mean(precisions))
        report.metrics[f"{self.prefix}/wmap"] = float(np.average(precisions, weights=fact_counts))
        return {"report": report}


def _add_generated_negatives(graph: Graph, split: str) -> Graph:
    changes: dict[str, Any] = {split: graph.get_facts(split).repeat(NEGATIVES_PER_FACT, 1)}
    changes = {f"{split}_negatives": generate_negatives(replace(graph, **changes), split)}
    return replace(graph, **changes)


def compute_average_precision(scores: ndarray, labels: ndarray, depth: int | None = None) -> float:
    """Average precision over the top `depth` ranks, as the mean over all orders of tied scores."""
    # A group is a set of equal scores. Groups are numbered by descending score.
    _, group_ids, group_sizes = np.unique(-scores, return_inverse=True, return_counts=True)
    positive_counts = np.bincount(group_ids, labels)
    group_by_rank = np.repeat(np.arange(len(group_sizes)), group_sizes)[:depth]
    ranks = np.arange(len(group_by_rank))
    offsets_in_group = ranks - (group_sizes.cumsum() - group_sizes)[group_by_rank]
    # Given a positive at a rank: the expected number of positives up to and including that rank.
    earlier_hits = (positive_counts.cumsum() - positive_counts + 1)[group_by_rank]
    tied_hit_rates = ((positive_counts - 1) / np.maximum(group_sizes - 1, 1))[group_by_rank]
    expected_hits = earlier_hits + offsets_in_group * tied_hit_rates
    positive_rates = (positive_counts / group_sizes)[group_by_rank]
    return float((positive_rates * expected_hits / (ranks + 1)).sum() / positive_counts.sum())
