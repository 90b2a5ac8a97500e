"""Rules sorted by lookup key, so that inference visits only those that can apply to a query.

A directed rule is a rule applied to the queries of one side. Directed rules are numbered in
descending order of strength, so a lower id is a stronger rule.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from tercet.kernels import jit
from tercet.kernels.keys import find_lower_bound
from tercet.rules import walks
from tercet.rules.adjacency import AdjacencyIndex
from tercet.rules.language import NONE, Rules, reverse_bodies

# Sums over rules are in fixed point, so that their rounding does not depend on the rule order.
FIXED_POINT_SCALE = 2**20

# The kinds of directed rule.
CLOSED = 0
ANCHORED_AT_VARIABLE = 1  # has constants; the query's anchor binds X
ANCHORED_AT_CONSTANT = 2  # the query's anchor is the head's constant, and X is the answer
_KIND_COUNT = 3


class DirectedRules(NamedTuple):
    """The directed rules with a positive strength. All fields are [directed rules]."""

    rule_indices: ndarray
    is_inverse: ndarray  # whether the query's relation is the inverse of the rule's head
    query_relations: ndarray
    strengths: ndarray  # the precision on that side if it was measured, otherwise the weight


class RuleLookup(NamedTuple):
    # By directed rule:
    noisy_or_terms: ndarray  # -log(1 - strength) in fixed point, or -1 for a negated rule
    bodies: ndarray  # [directed rules, max length]; a closed rule's starts at the query's anchor
    answers: ndarray
    ends: ndarray
    # For a closed rule, a lower bound on the ids of the closed rules that are applied after it.
    id_bounds: ndarray
    # In order of application:
    sorted_keys: ndarray  # see `encode_key`
    sorted_ids: ndarray


def list_directed_rules(rules: Rules) -> DirectedRules:
    rule_indices = np.tile(np.arange(len(rules), dtype=np.int32), 2)
    is_inverse = np.arange(len(rule_indices)) >= len(rules)
    query_relations = rules.head[rule_indices] ^ is_inverse
    precision = rules.precision[rule_indices, query_relations % 2]
    strengths = np.where(np.isnan(precision), rules.weight[rule_indices], precision)
    order = np.flatnonzero(strengths > 0)
    order = order[np.argsort(-strengths[order], kind="stable")]
    return DirectedRules(
        rule_indices[order],
        is_inverse[order],
        query_relations[order],
        strengths[order].astype(np.float32),
    )


def build_lookup(
    rules: Rules, directed: DirectedRules, edges: AdjacencyIndex, skip_weak_rules: bool
) -> RuleLookup:
    """With `skip_weak_rules`, an answer whose list of top rules is final is no longer updated."""
    indices, is_inverse = directed.rule_indices, directed.is_inverse
    bodies, answers, ends = rules.body[indices], rules.answer[indices], rules.end[indices]
    is_closed, is_negated = answers == NONE, rules.negated[indices]
    bodies[is_closed & is_inverse] = reverse_bodies(bodies[is_closed & is_inverse])
    keys = _compute_keys(edges, directed, bodies, answers, ends)

    # Closed rules are applied in tiers, each half as strong as the one before. Within a tier they
    # are sorted by body, so that they share prefixes.
    tiers = (-np.log2(directed.strengths) * skip_weak_rules).astype(np.int64)
    id_bounds = tiers.searchsorted(tiers)
    id_bounds[is_negated] = 0
    closed_ids = np.flatnonzero(is_closed)
    closed_ids = closed_ids[walks.sort_bodies(id_bounds[closed_ids], bodies[closed_ids])]
    ids = np.append(closed_ids, np.flatnonzero(~is_closed))
    ids = ids[keys[ids].argsort(kind="stable")]

    terms = np.ceil(-np.log1p(-np.minimum(directed.strengths, 1 - 1e-6)) * FIXED_POINT_SCALE)
    terms = np.where(is_negated, -1, terms).astype(np.int32)
    return RuleLookup(terms, bodies, answers, ends, id_bounds, keys[ids], ids)


def _compute_keys(
    edges: AdjacencyIndex, directed: DirectedRules, bodies: ndarray, answers: ndarray, ends: ndarray
) -> ndarray:
    is_anchored_at_constant = directed.is_inverse & (answers >= 0)
    kinds = np.select(
        [answers == NONE, is_anchored_at_constant],
        [CLOSED, ANCHORED_AT_CONSTANT],
        ANCHORED_AT_VARIABLE,
    )
    is_single_edge = (ends >= 0) & (bodies[:, 1:] < 0).all(1)  # the body is b(X, d)
    return encode_key.py_func(
        edges,
        directed.query_relations.astype(np.int64),
        kinds,
        np.where(kinds == ANCHORED_AT_VARIABLE, bodies[:, 0], NONE),
        np.select([is_anchored_at_constant, is_single_edge], [answers, ends], NONE),
    )


@jit.serial_without_refcount
def encode_key(
    edges: AdjacencyIndex, query_relation: int, kind: int, first_relation: int, constant: int
) -> int:
    """A key that sorts by the arguments after `edges`, of which the last two may be NONE.

    `first_relation` starts the body of a rule that is ANCHORED_AT_VARIABLE. `constant` is the
    head's constant for one that is ANCHORED_AT_CONSTANT, and otherwise the d of a body b(X, d).
    """
    prefix = (_KIND_COUNT * query_relation + kind) * (len(edges.source_bitsets) + 1)
    return (prefix + first_relation + 1) * len(edges.out_starts) + constant + 1


@jit.serial_without_refcount
def find_key_range(sorted_keys: ndarray, key: int, low: int, high: int) -> tuple[int, int]:
    """The range of the items of `sorted_keys[low:high]` that equal `key`."""
    start = find_lower_bound(sorted_keys, key, low, high)
    stop = start
    while stop < high and sorted_keys[stop] == key:
        stop += 1
    return start, stop
