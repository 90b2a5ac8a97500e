"""Relation prediction: the rank of each fact's relation among all relations, given its entities."""

from math import ceil

import torch
from torch import Tensor

from tercet.evaluation.link import compute_metric_terms
from tercet.evaluation.task import Report, Task, sample_rows
from tercet.graph.graph import Graph
from tercet.graph.index import TripleIndex
from tercet.kernels.transfer import move_to_device

_TRIPLES_PER_PART = 2**17


class RelationPrediction(Task):
    """Filtered ranks with the mean rank for ties, reported as `SPLIT/relation/METRIC`.

    As in link prediction, candidates and the filter come from `split` and the splits before it.
    """

    def __init__(
        self, graph: Graph, split: str, sample: int | None = None, selecting: bool = False
    ) -> None:
        self.facts = sample_rows(graph.get_facts(split), sample)
        super().__init__(torch.zeros(len(self.facts)), split, graph.relations, selecting)
        self.relation_count = graph.count_relations_up_to_split(split)
        self.known_facts = TripleIndex(
            graph.get_facts_up_to_split(split), len(graph.entities), len(graph.relations)
        )
        self.part_size = max(1, _TRIPLES_PER_PART // self.relation_count)
        self.part_count = ceil(len(self.facts) / self.part_size)

    def update(self, part_index: int) -> None:
        rows = slice(part_index * self.part_size, (part_index + 1) * self.part_size)
        facts = self.facts[rows]
        triples = facts.repeat(self.relation_count, 1)  # [R * n, 3], ordered by relation
        triples[:, 1] = torch.arange(self.relation_count).repeat_interleave(len(facts))
        scores = self.scorer.score_triples(move_to_device(triples, self.device)).cpu()
        is_negative = ~self.known_facts.contains_triples(triples)
        shape = self.relation_count, len(facts)
        ranks = _compute_ranks(scores.view(shape), facts[:, 1], is_negative.view(shape))
        self.outcomes[rows] = ranks.to(self.device)

    def compute(self) -> dict[str, Report]:
        report = Report()
        for name, terms in compute_metric_terms(self.get_finite_outcomes().double()).items():
            report.metrics[f"{self.prefix}/relation/{name}"] = float(terms.mean())
            report.outcomes[f"{self.prefix}/relation/{name}"] = terms.numpy()
        return {"report": report}


def _compute_ranks(scores: Tensor, answers: Tensor, is_negative: Tensor) -> Tensor:
    """Ranks [n] of the rows `answers` [n] in `scores` [R, n]; NaN if a score is not finite."""
    signs = (scores - scores.gather(0, answers[None])).sign()
    ranks = 1 + ((signs + 1) / 2 * is_negative).sum(0)
    return ranks.where(scores.isfinite().all(0), torch.nan)
