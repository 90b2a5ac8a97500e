"""Rules from the weighted operator sequences that a path model has learned.

An operator is a directed relation or the identity, whose id is `edges.directed_relation_count`. A
model's path may revisit an entity, whereas a rule's variables are distinct, so a path with a cycle
counts for the rule without the cycle.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from tercet.rules.adjacency import AdjacencyIndex
from tercet.rules.counting import measure_rules
from tercet.rules.explanations import Explanation
from tercet.rules.grounding import convert_edges_to_triples
from tercet.rules.language import MAX_LENGTH, NONE, Rules

_BODIES_PER_HEAD = 32  # measured for each directed relation
_MIN_RELATIVE_WEIGHT = 0.01
_MEASUREMENT_BUDGET = 10**6  # visited edges per rule


class _WeightedBodies(NamedTuple):
    heads: ndarray  # [n]
    bodies: ndarray  # [n, T], padded with NONE
    weights: ndarray  # [n]


def build_learned_rules(
    heads: ndarray, sequences: ndarray, weights: ndarray, edges: AdjacencyIndex
) -> Rules:
    """The rules of `sequences` [n, T] that conclude a fact of `edges`, measured and sorted.

    Weights are scaled so that the best such rule of each directed relation has 1. A rule's weight
    is the mean over its two directions.
    """
    bodies = _compact_sequences(sequences, sequences != edges.directed_relation_count)
    heads, bodies, weights = _add_contractions(_WeightedBodies(heads, bodies, weights), edges)
    top_indices, weights = _select_top_bodies(heads, bodies, weights, _BODIES_PER_HEAD)
    heads = heads[top_indices]
    rules, rule_indices = _measure_unique_rules(heads, bodies[top_indices], edges)
    is_tautology = (rules.lengths == 1) & (rules.body[:, 0] == rules.head)
    weights = weights * ((rules.support > 0) & ~is_tautology)[rule_indices]
    max_weights = np.full(edges.directed_relation_count, np.finfo(float).tiny)
    np.maximum.at(max_weights, heads, weights)
    weight_sums = np.bincount(rule_indices, weights / max_weights[heads], len(rules))
    rules = replace(rules, weight=weight_sums.astype(np.float32) / 2)
    return rules[rules.weight >= _MIN_RELATIVE_WEIGHT].sort_by_weight()


def build_path_explanations(
    heads: ndarray,
    query_indices: ndarray,
    sequences: ndarray,
    score_fractions: ndarray,
    path_entities: ndarray,
    edges: AdjacencyIndex,
    count: int,
) -> list[list[Explanation]]:
    """For each query, the `count` rules whose paths contribute the most to its score.

    `heads` [queries] holds the queries' directed relations. Path i belongs to `query_indices[i]`,
    follows the operators `sequences[i]` [T] through `path_entities[i]` [T + 1], and contributes
    `score_fractions[i]`.
    """
    explanations: list[list[Explanation]] = [[] for _ in heads]
    is_round_trip = path_entities[:, :1] == path_entities[:, -1:]
    edge_masks = np.where(
        is_round_trip, sequences != edges.directed_relation_count, _mask_cycles(path_entities)
    )
    bodies = _compact_sequences(sequences, edge_masks)
    paths, weights = _select_top_bodies(query_indices, bodies, score_fractions, count)
    if not len(paths):
        return explanations
    rules, rule_indices = _measure_unique_rules(heads[query_indices[paths]], bodies[paths], edges)
    rules = replace(rules[rule_indices], weight=weights.clip(max=1).astype(np.float32))
    for rule_index, path in enumerate(paths):
        query, mask, entities = query_indices[path], edge_masks[path], path_entities[path]
        facts = convert_edges_to_triples(
            entities[:-1][mask], sequences[path][mask], entities[1:][mask]
        )
        facts = facts.flip(0) if heads[query] % 2 else facts  # in the order of the forward rule
        explanations[query].append(Explanation(rules[[rule_index]], facts))
    return explanations


def _add_contractions(original: _WeightedBodies, edges: AdjacencyIndex) -> _WeightedBodies:
    """Add each body with two adjacent atoms removed, repeatedly.

    The weight is multiplied by the confidence that the second atom is the inverse of the first.
    """
    parts = [original]
    heads, bodies, weights = original
    while (bodies[:, 2:] != NONE).any():
        rows, columns = np.nonzero(bodies[:, 1:] != NONE)  # the first atom of each pair
        inverse_rules, rule_indices = _measure_unique_rules(
            bodies[rows, columns + 1] ^ 1, bodies[rows, columns, None], edges
        )
        offsets = np.arange(bodies.shape[1]) - columns[:, None]
        is_outside_pair = (offsets < 0) | (offsets > 1)
        bodies = _compact_sequences(bodies[rows], is_outside_pair & (bodies[rows] != NONE))
        weights = weights[rows] * inverse_rules.confidence[rule_indices]
        top_indices, weights = _select_top_bodies(heads[rows], bodies, weights, _BODIES_PER_HEAD)
        heads, bodies = heads[rows[top_indices]], bodies[top_indices]
        parts.append(_WeightedBodies(heads, bodies, weights))
    return _WeightedBodies(*map(np.concatenate, zip(*parts, strict=True)))


def _mask_cycles(path_entities: ndarray) -> ndarray:
    """A mask [n, T] of the edges left when each path continues from an entity's last visit."""
    mask = np.zeros_like(path_entities[:, 1:], bool)
    edge_count, next_positions = mask.shape[1], np.zeros(len(mask), int)
    for position in range(edge_count):
        is_same_entity = path_entities[:, ::-1] == path_entities[:, position, None]
        last_visits = edge_count - is_same_entity.argmax(1)
        next_positions = np.where(next_positions <= position, last_visits, next_positions)
        mask[:, position] = next_positions == position
    return mask


def _compact_sequences(sequences: ndarray, mask: ndarray) -> ndarray:
    """Padded bodies of the operators at which `mask` is true."""
    order = np.argsort(~mask, axis=1, kind="stable")
    return np.take_along_axis(np.where(mask, sequences, NONE), order, 1)


def _select_top_bodies(
    groups: ndarray, bodies: ndarray, weights: ndarray, count: int
) -> tuple[ndarray, ndarray]:
    """The first index and the weight sum of each group's top `count` distinct bodies, in order."""
    first_indices, unique_indices = _find_unique_rows(groups, bodies)
    sums, lengths = np.bincount(unique_indices, weights), (bodies[first_indices] != NONE).sum(1)
    order = np.lexsort((-sums, groups[first_indices]))
    order = order[(lengths[order] > 0) & (lengths[order] <= MAX_LENGTH)]
    sorted_groups = groups[first_indices[order]]
    ranks = np.arange(len(order)) - sorted_groups.searchsorted(sorted_groups)
    order = order[ranks < count]
    return first_indices[order], sums[order]


def _measure_unique_rules(
    heads: ndarray, bodies: ndarray, edges: AdjacencyIndex
) -> tuple[Rules, ndarray]:
    """The distinct rules, measured, and the index of each input row among them."""
    rules = Rules.build(heads, bodies[:, :MAX_LENGTH])
    first_indices, rule_indices = _find_unique_rows(rules.head, rules.body)
    return measure_rules(rules[first_indices], edges, _MEASUREMENT_BUDGET), rule_indices


def _find_unique_rows(*columns: ndarray) -> tuple[ndarray, ndarray]:
    """The first index of each distinct row, and each row's index among the distinct rows."""
    _, first_indices, unique_indices = np.unique(
        np.column_stack(columns), return_index=True, return_inverse=True, axis=0
    )
    return first_indices, unique_indices.ravel()
