"""Rules at prediction: score + boost * evidence ^ power, where the evidence is the rules' score."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tercet.evaluation.task import Ranker
from tercet.graph.graph import Side
from tercet.inject.injectable import InjectableModel, get_assigned_rules
from tercet.models.symbolic.rule_only import RuleOnly
from tercet.rules.adjacency import AdjacencyIndex
from tercet.rules.grounding import convert_edges_to_triples
from tercet.rules.language import Rules, encode_directed_relation

_MIN_IMPLICATION_WEIGHT = 0.5  # of a single-atom rule that accepts a predicted premise
_MAX_IMPLICATIONS = 16  # per directed relation
_THRESHOLD_SAMPLE_SIZE = 256  # training facts per directed relation
_ATOMS_PER_CHUNK = 4096


class ScoreComponents(NamedTuple):
    model_scores: Tensor
    rule_evidence: Tensor  # negative where a negated rule outweighs the others


class _Implication(NamedTuple):
    premise: int  # a directed relation
    weight: float


# (anchors [Q], relations [Q], side) -> components [Q, E].
type ComponentRanker = Callable[[Tensor, Tensor, Side], ScoreComponents]
# (indices of queries, relation, side) -> the model's scores for them with that relation and side.
type _PremiseScorer = Callable[[Tensor, int, Side], Tensor]


class ComponentScorer:
    """Computes the model's scores and the evidence of `model.rules`, without combining them.

    If `predicted_weight` is positive, a single-atom rule also applies where the model scores its
    premise at or above `premise_thresholds` [2 R]. Its evidence is then scaled by that weight.
    """

    def __init__(
        self, model: InjectableModel, premise_thresholds: Tensor, predicted_weight: float
    ) -> None:
        self.model = model
        self.premise_thresholds = premise_thresholds
        self.predicted_weight = predicted_weight
        self.rule_scorer = RuleOnly.from_model(model)
        rules = get_assigned_rules(model)
        self.implications = _collect_implications(rules) if predicted_weight else {}

    def score_triples(self, triples: Tensor) -> ScoreComponents:
        def score_premises(rows: Tensor, relation: int, side: Side) -> Tensor:
            atoms = triples[rows].flip(1) if side is Side.HEAD else triples[rows]
            atoms[:, 1] = relation
            return _score_atoms(self.model, atoms, side)

        evidence = self.rule_scorer.score_triples(triples)
        query_relations = encode_directed_relation(triples[:, 1])
        self._add_predicted_evidence(evidence, query_relations, score_premises)
        return ScoreComponents(self.model.score_triples(triples), evidence)

    def build_ranker(self, entity_count: int | None) -> ComponentRanker:
        model_ranker = self.model.ranker(entity_count)
        rule_ranker = self.rule_scorer.ranker(entity_count)

        def score_candidates(anchors: Tensor, relations: Tensor, side: Side) -> ScoreComponents:
            def score_premises(rows: Tensor, relation: int, premise_side: Side) -> Tensor:
                return model_ranker(anchors[rows], torch.full_like(rows, relation), premise_side)

            evidence = rule_ranker(anchors, relations, side)
            query_relations = encode_directed_relation(relations, side)
            self._add_predicted_evidence(evidence, query_relations, score_premises)
            return ScoreComponents(model_ranker(anchors, relations, side), evidence)

        return score_candidates

    def _add_predicted_evidence(
        self, evidence: Tensor, query_relations: Tensor, score_premises: _PremiseScorer
    ) -> None:
        """Increase `evidence` in place where a premise is predicted, unless it is negative."""
        for query_relation in self.implications.keys() & set(query_relations.tolist()):
            (rows,) = torch.where(query_relations == query_relation)
            row_evidence = evidence[rows]
            for premise, weight in self.implications[query_relation]:
                premise_scores = score_premises(rows, premise >> 1, Side(premise & 1))
                is_predicted = premise_scores >= self.premise_thresholds[premise]
                increased = row_evidence.clamp_min(self.predicted_weight * weight)
                row_evidence = increased.where(is_predicted & (row_evidence >= 0), row_evidence)
            evidence[rows] = row_evidence


class RuleAugmentedScorer:
    """Combines `components` into one score. It has the model's name, thresholds and calibration."""

    def __init__(self, components: ComponentScorer, boost: float, power: float) -> None:
        self.components, self.boost, self.power = components, boost, power
        model = components.model
        self.name = model.name
        self.thresholds = model.thresholds
        self.calibration_slope = model.calibration_slope

    def score_triples(self, triples: Tensor) -> Tensor:
        return self._fuse_scores(self.components.score_triples(triples))

    def ranker(self, entities: int | None = None) -> Ranker:
        component_ranker = self.components.build_ranker(entities)
        return lambda *query: self._fuse_scores(component_ranker(*query))

    def _fuse_scores(self, components: ScoreComponents) -> Tensor:
        evidence = components.rule_evidence
        if self.power != 1:
            evidence = evidence.abs().pow_(self.power).mul_(evidence.sign())
        return components.model_scores.add(evidence, alpha=self.boost)


def estimate_premise_thresholds(model: InjectableModel, thresholds: Tensor) -> Tensor:
    """Return a copy of `thresholds` [2 R] with the infinite values that a rule needs replaced.

    The replacement is the median score of a sample of the relation's training facts.
    """
    thresholds = thresholds.clone()
    premises = {
        implication.premise
        for implications in _collect_implications(get_assigned_rules(model)).values()
        for implication in implications
    }
    for premise in premises:
        if not thresholds[premise].isinf():
            continue
        facts = _sample_facts(model.rule_engine.edges, premise).to(thresholds.device)
        if len(facts):
            thresholds[premise] = _score_atoms(model, facts, Side(premise & 1)).median()
    return thresholds


def _sample_facts(edges: AdjacencyIndex, directed_relation: int) -> Tensor:
    """Return one fact [n, 3] for each of evenly spaced source entities of `directed_relation`."""
    start, stop = edges.first_group[directed_relation : directed_relation + 2]
    groups = np.arange(start, stop, (stop - start) // _THRESHOLD_SAMPLE_SIZE + 1)
    sources, targets = edges.sources[groups], edges.targets[edges.starts[groups]]
    return convert_edges_to_triples(sources, np.full(len(groups), directed_relation), targets)


def _collect_implications(rules: Rules) -> dict[int, list[_Implication]]:
    """Map each directed relation to the highest-weight single-atom `rules` that conclude it."""
    rules = rules[rules.weight >= _MIN_IMPLICATION_WEIGHT]
    rules = rules[rules.closed & (rules.lengths == 1) & ~rules.negated].sort_by_weight()
    implications = defaultdict(list)
    columns = rules.head.tolist(), rules.body[:, 0].tolist(), rules.weight.tolist()
    for head, premise, weight in zip(*columns, strict=True):
        for is_inverse in (0, 1):
            implications[head ^ is_inverse].append(_Implication(premise ^ is_inverse, weight))
    return {head: entries[:_MAX_IMPLICATIONS] for head, entries in implications.items()}


@torch.no_grad()
def _score_atoms(model: InjectableModel, atoms: Tensor, side: Side) -> Tensor:
    """Return the scores [n] of `atoms` [n, 3], which must all have the same relation."""
    chunks = atoms.split(_ATOMS_PER_CHUNK)
    return torch.cat([model.score_atoms(chunk[None], side)[0] for chunk in chunks])
