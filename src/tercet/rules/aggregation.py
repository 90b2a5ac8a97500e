"""Aggregating the rules that conclude an answer into its score."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy import float32, ndarray, uint64

from tercet.graph.graph import Side
from tercet.kernels import bits, jit
from tercet.rules.adjacency import AdjacencyIndex
from tercet.rules.engine import RuleEngine, RuleMatches
from tercet.rules.language import encode_directed_relation
from tercet.rules.lookup import FIXED_POINT_SCALE
from tercet.rules.matching import MAX_RULES_PER_ANSWER, NEGATED_RULE_COLUMN, SUM_COLUMN
from tercet.rules.queries import UniqueQueries

Aggregate = Literal["decayed", "max", "noisy_or"]
_PRIOR_QUERY_COUNT = 20  # the weight of the mean over all relations in `select_aggregators`
_MAX_STRENGTH = 1 - 1e-4  # keeps the odds finite


class Aggregator:
    """Scores answers from their rules, minus the strength of the strongest negated rule.

    An answer with no rule scores 0. The kinds are:

    - `decayed`: the sum of the odds of the top rules, the i-th weighted by `decay` ** i, converted
      back to a probability.
    - `noisy_or`: -sum(log(1 - strength)) over all rules. The engine needs `totals=True`.
    - `max`: the strongest rule, with ties broken by the second strongest, and so on.

    `exclusion` is the exponent of a discount on answers that already have a fact of the relation;
    the discount is larger where few entities have several. `lift` favors rules with low support.
    """

    def __init__(
        self, engine: RuleEngine, kind: Aggregate, decay: float, exclusion: float, lift: float = 0
    ) -> None:
        self.engine, self.kind = engine, kind
        rank_weights = {
            "decayed": decay ** np.arange(MAX_RULES_PER_ANSWER),
            "max": [1],
            "noisy_or": [],
        }
        self.rank_weights = np.array(rank_weights[kind], float32)
        self.rule_values = engine.strengths
        if kind == "decayed":
            self.rule_values = self.rule_values / (1 - np.minimum(self.rule_values, _MAX_STRENGTH))
        if lift:
            support = np.fmax(np.append(engine.rules.support, 1)[engine.rule_indices], 1)
            lift_factors = (1 + 10 / support.astype(float32)) ** float32(lift)
            self.rule_values = self.rule_values * lift_factors
        self.discounts = compute_multi_answer_fractions(engine.edges) ** float32(exclusion)

    def __call__(self, matches: RuleMatches) -> ndarray:
        """Scores [lanes, entities]."""
        edges, inverse_relation = self.engine.edges, matches.directed_relation ^ 1
        scores = np.zeros((len(matches.query_indices), edges.entity_count), float32)
        entity_discounts = np.ones(edges.entity_count, float32)
        entity_discounts[edges.get_sources(inverse_relation)] = self.discounts[inverse_relation]
        _aggregate_cells(
            matches.matched_lanes,
            matches.cells,
            self.engine.strengths,
            self.rule_values,
            self.rank_weights,
            entity_discounts,
            scores,
        )
        if self.kind == "max":
            self._break_ties(matches, scores)
        return scores

    def _break_ties(self, matches: RuleMatches, scores: ndarray) -> None:
        """Order equal positive `scores` by the strengths of the remaining rules, in place."""
        for lane in range(len(scores)):
            entities = np.flatnonzero(scores[lane] > 0)
            strengths = self.engine.strengths[matches.cells[entities, lane, :MAX_RULES_PER_ANSWER]]
            strengths[:, 0] = scores[lane, entities]
            scores[lane, entities] = _encode_lexicographic_order(strengths)


def select_aggregators(
    aggregators: Sequence[Aggregator], facts: ndarray, known_edges: AdjacencyIndex
) -> ndarray:
    """[directed relations]: the index of the aggregator with the best filtered MRR on `facts`.

    A prior pulls a relation with few facts toward the aggregator that is best overall.
    """
    reciprocal_ranks = compute_reciprocal_ranks(
        aggregators, facts, [known_edges], "Choosing the aggregation"
    )
    prior = _PRIOR_QUERY_COUNT * reciprocal_ranks.mean((0, 1))
    totals = np.tile(prior, (known_edges.directed_relation_count, 1))
    for side in Side:
        np.add.at(totals, encode_directed_relation(facts[:, 1], side), reciprocal_ranks[side])
    return totals.argmax(1)


def compute_reciprocal_ranks(
    aggregators: Sequence[Aggregator],
    facts: ndarray,
    known_edges: Sequence[AdjacencyIndex],
    description: str,
) -> ndarray:
    """[sides, facts, aggregators], with the answers in `known_edges` filtered; 0 without a rule.

    The aggregators must share one RuleEngine. `description` labels the progress bar.
    """
    engine = aggregators[0].engine
    reciprocal_ranks = np.zeros((len(Side), len(facts), len(aggregators)))
    queries_by_side = [UniqueQueries(facts, side, engine.edges.entity_count) for side in Side]

    def rank_tile(matches: RuleMatches) -> None:
        side = matches.directed_relation % 2
        queries, tile = queries_by_side[side], matches.query_indices
        is_negative = np.ones((len(tile), engine.edges.entity_count), bool)
        for edges in known_edges:
            starts, stops = edges.get_neighbor_ranges(
                queries.directed_relations[tile], queries.anchors[tile]
            )
            for lane in range(len(tile)):
                is_negative[lane, edges.targets[starts[lane] : stops[lane]]] = False
        fact_indices, lanes, answers = queries.get_triples(tile)
        for column, aggregator in enumerate(aggregators):
            reciprocal_ranks[side, fact_indices, column] = _rank_answers(
                aggregator(matches), is_negative, lanes, answers
            )

    for queries in queries_by_side:
        engine.apply_rules(
            queries.directed_relations, queries.anchors, rank_tile, description=description
        )
    return reciprocal_ranks


@jit.without_gil
def _rank_answers(
    scores: ndarray, is_negative: ndarray, lanes: ndarray, answers: ndarray
) -> ndarray:
    """The reciprocal rank of each answer in its lane; mean rank for ties, zero without a score."""
    reciprocal_ranks = np.zeros(len(answers))
    for index, lane in enumerate(lanes):
        row, mask, answer_score = scores[lane], is_negative[lane], scores[lane, answers[index]]
        half_ranks = 0
        for entity in range(len(row)):
            half_ranks += mask[entity] & (row[entity] > answer_score)
            half_ranks += mask[entity] & (row[entity] >= answer_score)
        reciprocal_ranks[index] = (answer_score > 0) / (1 + half_ranks / 2)
    return reciprocal_ranks


def compute_multi_answer_fractions(edges: AdjacencyIndex) -> ndarray:
    """[directed relations]: the smoothed fraction of edges whose source has another such edge."""
    is_singleton = np.diff(edges.starts) == 1  # [groups]
    singleton_counts = np.diff(np.append(0, is_singleton.cumsum())[edges.first_group])
    return (1 - singleton_counts / (edges.count_edges_by_relation() + 1)).astype(float32)


def _encode_lexicographic_order(rows: ndarray) -> ndarray:
    """Column 0 of positive float32 `rows`, raised by the fewest ULPs that keep the row order."""
    order = np.lexsort(rows.T[::-1])
    dense_ranks = np.diff(rows[order], axis=0, prepend=0).any(1).cumsum()
    sorted_bits, result_bits = rows[order, 0].view(np.int32), np.empty(len(rows), np.int32)
    result_bits[order] = dense_ranks + np.maximum.accumulate(sorted_bits - dense_ranks)
    return result_bits.view(float32)


@jit.without_gil
def _aggregate_cells(
    matched_lanes: ndarray,
    cells: ndarray,
    strengths: ndarray,
    rule_values: ndarray,
    rank_weights: ndarray,
    entity_discounts: ndarray,
    scores: ndarray,
) -> None:
    """Write `scores`. `rank_weights` has no item for `noisy_or`, and one item for `max`."""
    padding_id = len(rule_values) - 1
    for entity in range(len(matched_lanes)):
        lanes = matched_lanes[entity]
        while lanes:
            lane = bits.find_lowest_bit(lanes)
            lanes &= lanes - uint64(1)
            total = float32(
                0 if len(rank_weights) else cells[entity, lane, SUM_COLUMN] / FIXED_POINT_SCALE
            )
            for rank in range(len(rank_weights)):
                if cells[entity, lane, rank] == padding_id:
                    break
                total += rank_weights[rank] * rule_values[cells[entity, lane, rank]]
            total *= entity_discounts[entity]
            if len(rank_weights) > 1:
                total /= float32(1) + total  # from odds to a probability
            scores[lane, entity] = total - strengths[cells[entity, lane, NEGATED_RULE_COLUMN]]
