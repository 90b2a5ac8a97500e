"""Mining rules with constants and at most one body atom, by counting co-occurrences.

The head and the body of such a rule are unary predicates of an entity X: b(X, d), b(X, X),
b(X, any entity), or the empty predicate, which holds for every entity that has an edge.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from tercet.kernels import jit
from tercet.kernels.threads import map_in_threads
from tercet.rules.adjacency import AdjacencyIndex, get_neighbor_range, has_edge
from tercet.rules.batching import split_into_jobs
from tercet.rules.cost import select_within_budget
from tercet.rules.counting import RuleCounts, assign_measures
from tercet.rules.language import NONE, SELF, Rules

_HEADS_PER_JOB = 4096
_MIN_EXACT_SUPPORT = 10  # for a rule with no counterexample
# Columns of the kernel's tables: the fields of RuleCounts, then a rule's two predicates.
_TRUE, _CONCLUSIONS, _PCA, _HEAD, _BODY = range(5)
_COUNT_COLUMNS, _RULE_COLUMNS = 3, 5


class _UnaryPredicates(NamedTuple):
    """The predicates, and their incidence with entities as CSR in both directions."""

    directed_relations: ndarray  # [predicates], ascending; NONE for the empty predicate
    ends: ndarray  # [predicates]: an entity, SELF or NONE
    match_starts: ndarray  # [predicates + 1]: offsets into `matching_entities`
    matching_entities: ndarray
    entity_starts: ndarray  # [entities + 1]: offsets into `entity_predicates`
    entity_predicates: ndarray
    existentials: ndarray  # [directed relations + 1]: the predicate b(X, any entity), or NONE


def mine_constant_rules(
    edges: AdjacencyIndex,
    min_support: int,
    min_precision: float,
    rules_per_head: int,
    smoothing: float,
    max_pairs: float,
) -> Rules:
    """The best `rules_per_head` rules for each head h(X, c).

    An entity with n predicates costs n * n counted pairs. The entities with the most predicates
    are excluded from the counts until at most `max_pairs` pairs remain.
    """
    predicates = _build_predicates(edges, min_support, max_pairs)
    is_head = (predicates.ends != NONE) & (np.diff(predicates.match_starts) >= min_support)
    jobs = split_into_jobs(np.flatnonzero(is_head), predicates.directed_relations, _HEADS_PER_JOB)

    def mine_job(heads: ndarray) -> Rules:
        head_relation = int(predicates.directed_relations[heads[0]])
        limits = min_support, min_precision, rules_per_head, smoothing
        table = _count_cooccurrences(edges, predicates, head_relation, heads, *limits)
        return _build_rules(edges, predicates, head_relation, table, smoothing)

    return Rules.concatenate(map_in_threads(mine_job, jobs, "Mining rules with constants"))


def _build_rules(
    edges: AdjacencyIndex,
    predicates: _UnaryPredicates,
    head_relation: int,
    table: ndarray,
    smoothing: float,
) -> Rules:
    """Convert the result of `_count_cooccurrences` to measured rules."""
    heads, bodies = table[:, _HEAD], table[:, _BODY]
    counts = RuleCounts(*table[:, :_COUNT_COLUMNS].T.astype(np.float64))
    # A query anchored at X asks for the constant; one anchored at the constant asks for X.
    constant_precision = counts.true_counts / (counts.pca_counts + smoothing)
    variable_precision = counts.true_counts / (counts.conclusion_counts + smoothing)
    by_side = [constant_precision, variable_precision]
    rules = Rules.build(
        predicates.directed_relations[heads],
        predicates.directed_relations[bodies, None],
        answer=predicates.ends[heads],
        end=predicates.ends[bodies],
        weight=variable_precision,
        precision=np.stack(by_side[::-1] if head_relation % 2 else by_side, 1),
    )
    is_reflexive = rules.answer == SELF
    rules.precision[is_reflexive] = constant_precision[is_reflexive, None]
    return assign_measures(rules, edges, counts)


def _list_matches(edges: AdjacencyIndex) -> tuple[ndarray, ndarray, ndarray]:
    """The entity, and the predicate's directed relation and end, of every match."""
    degrees = edges.count_edges_by_entity()
    sources = np.repeat(np.arange(edges.entity_count), degrees)
    relations, is_loop = edges.out_relations.astype(np.int64), sources == edges.out_targets
    # b(X, d) and b(X, X). A self-loop has two edges, of which only the forward one counts.
    is_distinct = ~is_loop | (relations % 2 == 0)
    ends = np.where(is_loop, SELF, edges.out_targets)[is_distinct]
    # b(X, any entity): the first edge, other than a self-loop, of each (source, relation).
    group_keys = (sources * edges.directed_relation_count + relations)[~is_loop]
    first_edges = np.flatnonzero(~is_loop)[np.diff(group_keys, prepend=-1) > 0]
    # The empty predicate.
    connected = np.flatnonzero(degrees)
    return (
        np.concatenate([sources[is_distinct], sources[first_edges], connected]),
        np.concatenate(
            [relations[is_distinct], relations[first_edges], np.full(len(connected), NONE)]
        ),
        np.concatenate([ends, np.full(len(first_edges) + len(connected), NONE)]),
    )


def _build_predicates(
    edges: AdjacencyIndex, min_support: int, max_pairs: float
) -> _UnaryPredicates:
    entities, relations, ends = _list_matches(edges)
    end_count = edges.entity_count - SELF
    keys, predicate_ids, match_counts = np.unique(
        relations * end_count + ends - SELF, return_inverse=True, return_counts=True
    )
    is_frequent = match_counts[predicate_ids] >= min_support
    predicate_counts = np.bincount(entities, is_frequent)  # [entities]
    is_counted = select_within_budget(predicate_counts, predicate_counts**2, max_pairs)
    is_selected = is_frequent & is_counted[entities]
    entities, predicate_ids = entities[is_selected], predicate_ids[is_selected]

    relations, ends = keys // end_count, keys % end_count + SELF
    # The empty predicate, whose relation is NONE, takes the extra last item.
    existentials = np.full(edges.directed_relation_count + 1, NONE)
    existentials[relations[ends == NONE]] = np.flatnonzero(ends == NONE)
    return _UnaryPredicates(
        relations,
        ends,
        *_build_csr(predicate_ids, entities, len(keys)),
        *_build_csr(entities, predicate_ids, edges.entity_count),
        existentials,
    )


def _build_csr(rows: ndarray, values: ndarray, row_count: int) -> tuple[ndarray, ndarray]:
    """The offsets [row_count + 1], and `values` grouped by row."""
    starts = np.append(0, np.bincount(rows, minlength=row_count).cumsum())
    return starts, values[rows.argsort(kind="stable")].astype(np.int32)


@jit.without_gil
def _count_cooccurrences(
    edges: AdjacencyIndex,
    predicates: _UnaryPredicates,
    head_relation: int,
    heads: ndarray,
    min_support: int,
    min_precision: float,
    rules_per_head: int,
    smoothing: float,
) -> ndarray:
    """[rules, _RULE_COLUMNS]: the best rules for the predicates `heads` of `head_relation`."""
    match_starts, matching_entities = predicates.match_starts, predicates.matching_entities
    entity_starts, entity_predicates = predicates.entity_starts, predicates.entity_predicates
    counts, has_head_relation = _initialize_counts(edges, predicates, head_relation)
    bodies, sort_keys = np.empty(len(counts) + 1, np.int32), np.empty(len(counts))
    table, rule_count = np.empty((1024, _RULE_COLUMNS), np.int32), 0
    for head in heads:
        body_count = 0
        for entity in matching_entities[match_starts[head] : match_starts[head + 1]]:
            for body in entity_predicates[entity_starts[entity] : entity_starts[entity + 1]]:
                bodies[body_count] = body
                body_count += counts[body, _TRUE] == 0
                counts[body, _TRUE] += 1
        answer = predicates.ends[head]
        _update_answer_bindings(
            edges, predicates, counts, has_head_relation, head_relation, answer, np.int64(-1)
        )
        accepted_count = _filter_bodies(
            counts, bodies[:body_count], sort_keys, head, min_support, min_precision, smoothing
        )
        accepted_count = _select_lowest(sort_keys, bodies, accepted_count, rules_per_head)
        if rule_count + accepted_count > len(table):
            table = _resize_table(table, rule_count, 2 * (rule_count + accepted_count))
        for i in range(accepted_count):
            table[rule_count, _HEAD], table[rule_count, _BODY] = head, bodies[i]
            for column in range(_COUNT_COLUMNS):
                table[rule_count, column] = counts[bodies[i], column]
            rule_count += 1
        _update_answer_bindings(
            edges, predicates, counts, has_head_relation, head_relation, answer, np.int64(1)
        )
        for body in bodies[:body_count]:
            counts[body, _TRUE] = 0
    return table[:rule_count]


@jit.serial
def _initialize_counts(
    edges: AdjacencyIndex, predicates: _UnaryPredicates, head_relation: int
) -> tuple[ndarray, ndarray]:
    """Counts [predicates, _COUNT_COLUMNS] except _TRUE, and a mask of the relation's sources."""
    match_starts, entity_starts = predicates.match_starts, predicates.entity_starts
    counts = np.zeros((len(predicates.ends), _COUNT_COLUMNS), np.int32)
    has_head_relation = np.zeros(len(predicates.entity_starts), np.bool_)
    for body in range(len(counts)):
        counts[body, _CONCLUSIONS] = match_starts[body + 1] - match_starts[body]
    for group in range(edges.first_group[head_relation], edges.first_group[head_relation + 1]):
        entity = edges.sources[group]
        has_head_relation[entity] = True
        for body in predicates.entity_predicates[entity_starts[entity] : entity_starts[entity + 1]]:
            counts[body, _PCA] += 1
    return counts, has_head_relation


@jit.serial
def _resize_table(table: ndarray, row_count: int, capacity: int) -> ndarray:
    resized = np.empty((capacity, _RULE_COLUMNS), np.int32)
    for i in range(row_count * _RULE_COLUMNS):
        resized.flat[i] = table.flat[i]
    return resized


@jit.serial_without_refcount
def _filter_bodies(
    counts: ndarray,
    bodies: ndarray,
    sort_keys: ndarray,
    head: int,
    min_support: int,
    min_precision: float,
    smoothing: float,
) -> int:
    """Move the acceptable `bodies` to the front, with -weight in `sort_keys`; return the count."""
    accepted_count = 0
    for i in range(len(bodies)):
        body = bodies[i]
        true_count = counts[body, _TRUE]
        if true_count >= min_support and body != head:
            false_count = counts[body, _CONCLUSIONS] - true_count
            if true_count >= min_precision * (counts[body, _PCA] + smoothing):
                bodies[i], bodies[accepted_count] = bodies[accepted_count], body
                is_useful = false_count > 0 or true_count >= _MIN_EXACT_SUPPORT
                negative_weight = -true_count / (true_count + false_count + smoothing)
                sort_keys[accepted_count] = negative_weight * is_useful
                accepted_count += sort_keys[accepted_count] < 0
    return accepted_count


@jit.serial_without_refcount
def _select_lowest(keys: ndarray, values: ndarray, count: int, limit: int) -> int:
    """Move the `limit` lowest of the first `count` keys, with their values, to the front.

    Quickselect, which takes linear time. Returns the number of selected keys.
    """
    low, high = 0, count - 1
    while low < limit <= high:
        pivot, left, right = keys[limit], low, high
        while left <= right:
            while keys[left] < pivot:
                left += 1
            while keys[right] > pivot:
                right -= 1
            if left <= right:
                keys[left], keys[right] = keys[right], keys[left]
                values[left], values[right] = values[right], values[left]
                left, right = left + 1, right - 1
        if right < limit:
            low = left
        if limit < left:
            high = right
    return min(count, limit)


@jit.without_gil
def _update_answer_bindings(
    edges: AdjacencyIndex,
    predicates: _UnaryPredicates,
    counts: ndarray,
    has_head_relation: ndarray,
    head_relation: int,
    answer: int,
    sign: int,
) -> None:
    """Subtract (`sign` = -1) or restore (+1) the bindings in which a variable equals `answer`.

    Object identity excludes those bindings from a rule whose head has the constant `answer`.
    """
    if answer == SELF:
        return
    match_starts, entity_starts = predicates.match_starts, predicates.entity_starts
    for body in predicates.entity_predicates[entity_starts[answer] : entity_starts[answer + 1]]:
        _add_binding(counts[body], has_head_relation[answer], False, sign)
    # b(X, A) does not hold for an X whose only neighbor, other than itself, is the answer.
    for edge in range(edges.out_starts[answer], edges.out_starts[answer + 1]):
        relation, entity = edges.out_relations[edge] ^ 1, edges.out_targets[edge]
        start, stop = get_neighbor_range(edges, relation, entity)
        is_counted = entity != answer and entity_starts[entity] < entity_starts[entity + 1]
        if (
            is_counted
            and stop - start <= 2
            and stop - start - has_edge(edges, relation, entity, entity) == 1
        ):
            body = predicates.existentials[relation]
            if match_starts[body] < match_starts[body + 1]:
                is_true = has_edge(edges, head_relation, entity, answer)
                _add_binding(counts[body], has_head_relation[entity], is_true, sign)


@jit.serial_without_refcount
def _add_binding(counts: ndarray, has_head_relation: bool, is_true: bool, sign: int) -> None:
    counts[_CONCLUSIONS] += sign
    counts[_PCA] += sign * has_head_relation
    counts[_TRUE] += sign * is_true
