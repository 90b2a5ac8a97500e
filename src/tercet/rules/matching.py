"""The kernel that applies rules to a tile of up to 64 queries of one directed relation.

It writes one cell per (entity, lane). A cell is CELL_SIZE int32 values: the ids of the strongest
directed rules that conclude the entity, their noisy-or sum, and the id of the strongest negated
rule. An empty slot holds the number of directed rules.
"""

import numpy as np
from numpy import ndarray, uint64

from tercet.kernels import bits, jit
from tercet.kernels.keys import find_lower_bound
from tercet.rules import walks
from tercet.rules.adjacency import AdjacencyIndex
from tercet.rules.language import NONE, SELF
from tercet.rules.lookup import (
    ANCHORED_AT_CONSTANT,
    ANCHORED_AT_VARIABLE,
    CLOSED,
    RuleLookup,
    encode_key,
    find_key_range,
)
from tercet.rules.path_search import (
    DEFAULT_MAX_EDGES,
    create_path_buffer,
    find_matching_entities,
    find_path,
)

MAX_RULES_PER_ANSWER = 14
SUM_COLUMN, NEGATED_RULE_COLUMN = MAX_RULES_PER_ANSWER, MAX_RULES_PER_ANSWER + 1
CELL_SIZE = MAX_RULES_PER_ANSWER + 2
_MAX_SUM = 2**31 - 2**25  # one more term cannot overflow int32
_PREFETCH_DISTANCE = 16  # cells


@jit.without_gil
def match_rules(
    edges: AdjacencyIndex,
    walker: walks.Walker,
    lookup: RuleLookup,
    query_relation: int,
    anchors: ndarray,
    candidate_lanes: ndarray,
    cells: ndarray,
    max_cost: int,
) -> tuple[ndarray, bool]:
    """Fill `cells` [entities, lanes, CELL_SIZE] for at least the `candidate_lanes` [entities].

    Returns the lanes [entities] whose cells were written, and whether the closed rules exceeded
    `max_cost` or the walker's capacity. In that case a result for several anchors is incomplete.
    """
    keys, matched_lanes = lookup.sorted_keys, np.zeros(len(cells), uint64)
    low = find_lower_bound(keys, encode_key(edges, query_relation, 0, NONE, NONE), 0, len(keys))
    next_key = encode_key(edges, query_relation + 1, 0, NONE, NONE)
    high = find_lower_bound(keys, next_key, low, len(keys))

    key = encode_key(edges, query_relation, CLOSED, NONE, NONE)
    start, stop = find_key_range(keys, key, low, high)
    closed_ids = lookup.sorted_ids[start:stop]
    walks.start_tile(walker, anchors)
    is_truncated = _match_closed_rules(
        edges, walker, lookup, closed_ids, candidate_lanes, cells, matched_lanes, max_cost
    )
    if is_truncated and len(anchors) > 1:
        return matched_lanes, True

    path, matches = create_path_buffer(), np.empty(len(cells) + 1, np.int32)
    for lane in range(len(anchors)):
        anchor = anchors[lane]
        _match_at_variable(
            edges, lookup, query_relation, anchor, lane, low, high, path, cells, matched_lanes
        )
        key = encode_key(edges, query_relation, ANCHORED_AT_CONSTANT, NONE, anchor)
        start, stop = find_key_range(keys, key, low, high)
        cost = 0
        for rule in lookup.sorted_ids[start:stop]:
            if cost > max_cost:
                break
            body, end = lookup.bodies[rule], lookup.ends[rule]
            match_count = find_matching_entities(edges, body, end, anchor, matches)
            cost += match_count
            for entity in matches[:match_count]:
                if candidate_lanes[entity] & bits.make_bit(lane):
                    _record_match(cells, matched_lanes, entity, lane, rule, lookup.noisy_or_terms)
    return matched_lanes, is_truncated


@jit.without_gil
def _match_closed_rules(
    edges: AdjacencyIndex,
    walker: walks.Walker,
    lookup: RuleLookup,
    rule_ids: ndarray,
    candidate_lanes: ndarray,
    cells: ndarray,
    matched_lanes: ndarray,
    max_cost: int,
) -> bool:
    """Apply `rule_ids` to the walker's tile. Returns whether the result is truncated."""
    reached_lanes, reached_entities = walker.reached_lanes, walker.reached_entities
    state, anchor_count = walker.state, walker.level_starts[1]
    state[walks.HAS_OVERFLOWED] = state[walks.VISITED_EDGES] = 0
    open_lanes = candidate_lanes.copy()  # those whose top rules may still change
    cell_ids = np.empty(len(cells) * anchor_count, np.int64)  # 64 * entity + lane
    conclusion_count, is_truncated = 0, False
    for rule in rule_ids:
        cell_count = 0
        for i in range(walks.walk_body(edges, walker, lookup.bodies, rule)):
            entity = reached_entities[i]
            conclusion_count += bits.count_bits(reached_lanes[entity])
            lanes = reached_lanes[entity] & open_lanes[entity]
            while lanes:
                cell_ids[cell_count] = bits.LANES * np.int64(entity) + bits.find_lowest_bit(lanes)
                cell_count += 1
                lanes &= lanes - uint64(1)
        _record_matches(cells, matched_lanes, open_lanes, cell_ids, cell_count, rule, lookup)
        is_over_limit = state[walks.VISITED_EDGES] + conclusion_count > max_cost
        is_truncated = is_over_limit or state[walks.HAS_OVERFLOWED] == 1
        if is_over_limit or (is_truncated and anchor_count > 1):
            break
    return is_truncated


@jit.serial_without_refcount
def _match_at_variable(
    edges: AdjacencyIndex,
    lookup: RuleLookup,
    query_relation: int,
    anchor: int,
    lane: int,
    low: int,
    high: int,
    path: ndarray,
    cells: ndarray,
    matched_lanes: ndarray,
) -> None:
    """Apply the ANCHORED_AT_VARIABLE rules in `lookup.sorted_keys[low:high]` with X = `anchor`.

    The anchor's edges select the rules: each distinct relation selects the bodies that start with
    it, and each edge b(anchor, d) selects the body b(X, d).
    """
    keys, terms, previous_relation = lookup.sorted_keys, lookup.noisy_or_terms, NONE - 1
    first_edge = edges.out_starts[anchor]
    # An extra first iteration, with the relation NONE, selects the empty bodies.
    for edge in range(first_edge - 1, edges.out_starts[anchor + 1]):
        relation = edges.out_relations[edge] if edge >= first_edge else NONE
        if relation != previous_relation:
            previous_relation = relation
            key = encode_key(edges, query_relation, ANCHORED_AT_VARIABLE, relation, NONE)
            start, stop = find_key_range(keys, key, low, high)
            relation_stop = find_lower_bound(keys, key + len(edges.out_starts), stop, high)
            for rule in lookup.sorted_ids[start:stop]:
                path[0], answer = anchor, np.int64(lookup.answers[rule])
                end = np.int64(lookup.ends[rule])
                if find_path(edges, lookup.bodies[rule], end, answer, path, DEFAULT_MAX_EDGES):
                    entity = anchor if answer == SELF else answer
                    _record_match(cells, matched_lanes, entity, lane, rule, terms)
        if relation != NONE and stop < relation_stop and edges.out_targets[edge] != anchor:
            edge_key = key + edges.out_targets[edge] + 1
            start, stop = find_key_range(keys, edge_key, stop, relation_stop)
            for rule in lookup.sorted_ids[start:stop]:
                answer = np.int64(lookup.answers[rule])
                if answer != anchor:
                    entity = anchor if answer == SELF else answer
                    _record_match(cells, matched_lanes, entity, lane, rule, terms)


@jit.serial_without_refcount
def _record_matches(
    cells: ndarray,
    matched_lanes: ndarray,
    open_lanes: ndarray,
    cell_ids: ndarray,
    cell_count: int,
    rule: int,
    lookup: RuleLookup,
) -> None:
    """Add a closed rule to cells, and clear `open_lanes` where no later rule can enter a cell."""
    terms, id_bound = lookup.noisy_or_terms, lookup.id_bounds[rule]
    for i in range(-_PREFETCH_DISTANCE, cell_count):
        if i + _PREFETCH_DISTANCE < cell_count:
            later_id = cell_ids[i + _PREFETCH_DISTANCE]
            jit.prefetch_row(cells[later_id >> 6, later_id & 63])
        if i >= 0:
            entity, lane = cell_ids[i] >> 6, cell_ids[i] & 63
            _record_match(cells, matched_lanes, entity, lane, rule, terms)
            if cells[entity, lane, MAX_RULES_PER_ANSWER - 1] < id_bound:
                open_lanes[entity] &= ~bits.make_bit(lane)


@jit.serial_without_refcount
def _record_match(
    cells: ndarray, matched_lanes: ndarray, entity: int, lane: int, rule: int, terms: ndarray
) -> None:
    """Add `rule` to one cell, which is initialized by its first match."""
    if not matched_lanes[entity] & bits.make_bit(lane):
        matched_lanes[entity] |= bits.make_bit(lane)
        for i in range(CELL_SIZE):
            cells[entity, lane, i] = len(terms) * (i != SUM_COLUMN)
    if terms[rule] < 0:
        negated_rule = cells[entity, lane, NEGATED_RULE_COLUMN]
        cells[entity, lane, NEGATED_RULE_COLUMN] = min(negated_rule, rule)
        return
    cells[entity, lane, SUM_COLUMN] = min(cells[entity, lane, SUM_COLUMN] + terms[rule], _MAX_SUM)
    if rule < cells[entity, lane, MAX_RULES_PER_ANSWER - 1]:
        for i in range(MAX_RULES_PER_ANSWER - 1, 0, -1):  # a branch-free sorted insertion
            cells[entity, lane, i] = min(
                cells[entity, lane, i], max(cells[entity, lane, i - 1], rule)
            )
        cells[entity, lane, 0] = min(cells[entity, lane, 0], rule)
