"""Selecting the closed rules with the highest validation gain per unit of inference cost."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from torch import Tensor

from tercet.graph.graph import Side
from tercet.kernels import bits
from tercet.rules.adjacency import AdjacencyIndex, build_adjacency_index
from tercet.rules.aggregation import Aggregator, compute_reciprocal_ranks
from tercet.rules.cost import select_within_budget
from tercet.rules.counting import count_conclusions
from tercet.rules.engine import RuleEngine
from tercet.rules.language import Rules, reverse_bodies
from tercet.rules.mining import SHORT_LENGTH, MiningSettings, mine_rules

# A rule's coverage of the training facts counts as this many validation answers. Most rules find
# few validation answers, so without this prior the selection would overfit them.
_PRIOR_ANSWERS = 200
# The fraction of a rule's gain that remains per atom: long rules mostly repeat shorter ones.
_GAIN_PER_ATOM = 0.3
_RANKED_FACTS = 1500  # validation facts on which the long rules are evaluated


class _DirectedRules(NamedTuple):
    """Closed rules, once for each side that they serve. All fields are [n]."""

    indices: ndarray  # into the rules
    sides: ndarray
    gains: ndarray  # coverage times precision, per query of any relation
    costs: ndarray  # visited edges and conclusions, per query of any relation


def mine_and_select(
    edges: AdjacencyIndex, validation_facts: Tensor, settings: MiningSettings, seed: int
) -> Rules:
    """Mine `edges`, and keep closed rules whose mean cost per query fits `settings.query_cost`.

    Unless `settings.length` is set, rules longer than SHORT_LENGTH stay only if they improve the
    ranking of `validation_facts`.
    """
    rules = mine_rules(edges, settings, seed)
    validation_edges = build_adjacency_index(
        validation_facts, edges.entity_count, edges.directed_relation_count // 2
    )
    directed = _measure_gains_and_costs(rules, edges, validation_edges, seed)
    selected = _select_rules(rules, directed, settings.query_cost)
    if settings.length or not len(validation_facts) or (selected.lengths <= SHORT_LENGTH).all():
        return selected

    is_short = rules.lengths[directed.indices] <= SHORT_LENGTH
    short_directed = _DirectedRules(*(column[is_short] for column in directed))
    short_rules = _select_rules(rules, short_directed, settings.query_cost)
    facts = np.random.default_rng(seed).permutation(validation_facts.numpy())[:_RANKED_FACTS]
    with_long, without_long = (
        _rank_facts(candidate, facts, edges, validation_edges)
        for candidate in (selected, short_rules)
    )
    gains = with_long - without_long
    standard_error = gains.std() / np.sqrt(len(gains))
    return selected if gains.mean() > standard_error else short_rules


def _measure_gains_and_costs(
    rules: Rules, edges: AdjacencyIndex, validation_edges: AdjacencyIndex, seed: int
) -> _DirectedRules:
    """Apply each closed rule to one tile of queries per side."""
    indices, sides = np.nonzero((rules.precision > 0) & rules.closed[:, None])
    heads = rules.head[indices] ^ sides
    bodies = rules.body[indices]
    bodies[sides == Side.HEAD] = reverse_bodies(bodies[sides == Side.HEAD])

    anchors, answer_counts = {}, np.zeros(edges.directed_relation_count)
    for head in np.unique(heads).tolist():
        anchors[head] = _sample_anchors(edges, validation_edges, head, seed)
        starts, stops = validation_edges.get_neighbor_ranges(
            np.full(len(anchors[head]), head), anchors[head]
        )
        answer_counts[head] = (stops - starts).sum()
    counts = count_conclusions(
        edges, validation_edges, heads, bodies, anchors.__getitem__, np.inf, "Estimating rule costs"
    )

    prior_hits = _PRIOR_ANSWERS * rules.head_coverage[indices]
    coverages = (counts.true_counts + prior_hits) / (answer_counts[heads] + _PRIOR_ANSWERS)
    gains = coverages * rules.precision[indices, sides] * _GAIN_PER_ATOM ** rules.lengths[indices]
    total_costs = counts.true_counts + counts.false_counts + counts.costs
    costs = total_costs / counts.anchor_counts.clip(1)
    frequencies = (edges.count_edges_by_relation() / len(edges.targets))[heads]
    return _DirectedRules(indices, sides, gains * frequencies, costs * frequencies)


def _sample_anchors(
    edges: AdjacencyIndex, validation_edges: AdjacencyIndex, head: int, seed: int
) -> ndarray:
    """One tile of distinct anchors of `head`: of validation facts first, then of training facts."""
    generator, samples = np.random.default_rng([seed, head]), []
    for index in (validation_edges, edges):
        fact_count = index.count_edges_by_relation()[head]
        edge_indices = generator.choice(fact_count, min(fact_count, 4 * bits.LANES), replace=False)
        sources, _ = index.get_edges(head, edge_indices)
        samples.append(sources)
    anchors = np.concatenate(samples)
    first_indices = np.sort(np.unique(anchors, return_index=True)[1])
    return anchors[first_indices[: bits.LANES]]


def _select_rules(rules: Rules, directed: _DirectedRules, query_cost: float) -> Rules:
    """A closed rule gets precision 0 on a side that is not selected, and is removed if neither is.

    Rules with constants all stay, because a query looks up only those that name its entities.
    """
    is_selected = select_within_budget(directed.gains, directed.costs, query_cost)
    selected = directed.indices[is_selected], directed.sides[is_selected]
    precision = rules.precision * ~rules.closed[:, None]
    precision[selected] = rules.precision[selected]
    return replace(rules, precision=precision)[~rules.closed | precision.any(1)]


def _rank_facts(
    rules: Rules, facts: ndarray, edges: AdjacencyIndex, validation_edges: AdjacencyIndex
) -> ndarray:
    """[facts]: the filtered reciprocal rank, as the mean of both sides."""
    aggregator = Aggregator(RuleEngine(rules, edges), "decayed", decay=0.6, exclusion=0.5)
    known = edges, validation_edges
    return compute_reciprocal_ranks([aggregator], facts, known, "Validating rules").mean(0)[:, 0]
