"""Support and confidence of rules: exact, or from a sample of anchors once a budget is spent."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from numpy import ndarray, uint64

from tercet.kernels import bits, jit
from tercet.kernels.threads import map_in_threads
from tercet.rules import walks
from tercet.rules.adjacency import AdjacencyIndex, get_neighbor_range, has_edge
from tercet.rules.batching import split_into_jobs
from tercet.rules.language import NONE, SELF, Rules, reverse_bodies
from tercet.rules.path_search import find_matching_entities

DEFAULT_BUDGET = 10**7  # visited edges per rule, beyond which its counts are estimates
_CLOSED_RULES_PER_JOB, _CONSTANT_RULES_PER_JOB = 256, 2048
_TILE_OVERHEAD = 8  # the fixed cost of one body on one tile, in visited edges


class WalkCounts(NamedTuple):
    """Totals over the anchors from which each body was traversed. All fields are [bodies]."""

    true_counts: ndarray  # conclusions that are among the answers
    false_counts: ndarray  # the other conclusions
    anchor_counts: ndarray
    costs: ndarray  # visited edges


class SampledCounts(NamedTuple):
    """Conclusion counts on a sample of anchors. All fields are [bodies]."""

    true_counts: ndarray
    false_counts: ndarray
    scales: ndarray  # all anchors / sampled anchors

    def select_rows(self, index: ndarray) -> Self:
        return type(self)(*(column[index] for column in self))


class RuleCounts(NamedTuple):
    """The counts from which the measures of rules follow. All fields are [rules]."""

    true_counts: ndarray  # conclusions that are facts
    conclusion_counts: ndarray
    pca_counts: ndarray  # conclusions whose anchor has a fact of the head relation


def measure_rules(
    rules: Rules, edges: AdjacencyIndex, budget: float = DEFAULT_BUDGET, seed: int = 0
) -> Rules:
    """`rules` with their support, confidence, PCA confidence and head coverage on `edges`."""
    counts, closed_rules = np.zeros((len(RuleCounts._fields), len(rules))), rules[rules.closed]
    forward, backward = sample_both_directions(edges, closed_rules, budget, seed)
    counts[:, rules.closed] = count_closed_rules(
        edges, closed_rules, forward, backward, budget, seed
    )

    def count_job(job: ndarray) -> None:
        columns = rules.head[job], rules.body[job], rules.answer[job], rules.end[job]
        counts[:, job] = _count_constant_rules(edges, *columns)

    if len(indices := np.flatnonzero(~rules.closed)):
        job_count = len(indices) // _CONSTANT_RULES_PER_JOB + 1
        map_in_threads(count_job, np.array_split(indices, job_count))
    return assign_measures(rules, edges, RuleCounts(*counts))


def assign_measures(rules: Rules, edges: AdjacencyIndex, counts: RuleCounts) -> Rules:
    """`rules` with the measures from `counts`. A negated rule is supported by non-facts."""
    true_counts, conclusion_counts, pca_counts = counts
    support = np.where(rules.negated, conclusion_counts - true_counts, true_counts)
    pca_support = np.where(rules.negated, pca_counts - true_counts, true_counts)
    fact_counts = edges.count_edges_by_relation()[rules.head]
    head_coverage = np.minimum(true_counts / np.maximum(fact_counts, 1), 1)
    return replace(
        rules,
        support=support.astype(np.float32),
        confidence=(support / np.maximum(conclusion_counts, 1)).astype(np.float32),
        pca_confidence=(pca_support / np.maximum(pca_counts, 1)).astype(np.float32),
        head_coverage=np.where(rules.negated, 0, head_coverage).astype(np.float32),
    )


def count_closed_rules(
    edges: AdjacencyIndex,
    rules: Rules,
    forward: SampledCounts,
    backward: SampledCounts,
    budget: float,
    seed: int,
) -> RuleCounts:
    """Extrapolate the results of `sample_both_directions` to all anchors.

    As in AMIE, the partial completeness assumption (PCA) applies in the direction in which the
    head relation is more functional.
    """
    true_counts = np.where(
        forward.scales <= backward.scales,
        forward.true_counts * forward.scales,
        backward.true_counts * backward.scales,
    ).round()
    source_counts = edges.count_sources_by_relation()
    pca_counts = true_counts + np.where(
        source_counts[rules.head] >= source_counts[rules.head ^ 1],
        forward.false_counts * forward.scales,
        backward.false_counts * backward.scales,
    )
    conclusion_counts = count_all_conclusions(edges, rules, budget, seed)
    return RuleCounts(true_counts, np.maximum(conclusion_counts, pca_counts), pca_counts)


def count_all_conclusions(edges: AdjacencyIndex, rules: Rules, budget: float, seed: int) -> ndarray:
    """[rules]: the entity pairs that each closed rule's body connects, less its tautologies."""
    bodies, body_indices = np.unique(rules.body, axis=0, return_inverse=True)
    # With the body's first atom as the head, every possible anchor is included.
    counts = _sample_counts(edges, bodies[:, 0], bodies, budget, seed)
    pair_counts = (counts.true_counts + counts.false_counts) * counts.scales
    return pair_counts[body_indices.ravel()] - _count_tautologies(edges, rules.head, rules.body)


def sample_both_directions(
    edges: AdjacencyIndex, rules: Rules, budget: float, seed: int
) -> tuple[SampledCounts, SampledCounts]:
    """The counts of closed `rules` on tail queries and on head queries."""
    return (
        _sample_counts(edges, rules.head, rules.body, budget, seed),
        _sample_counts(edges, rules.head ^ 1, reverse_bodies(rules.body), budget, seed),
    )


def _sample_counts(
    edges: AdjacencyIndex, heads: ndarray, bodies: ndarray, budget: float, seed: int
) -> SampledCounts:
    """Traverse each body from the sources of its head, in random order, until `budget` is spent."""

    def shuffle_anchors(head: int) -> ndarray:
        return np.random.default_rng([seed, head]).permutation(edges.get_sources(head))

    counts = count_conclusions(
        edges, edges, heads, bodies, shuffle_anchors, budget, "Measuring rules"
    )
    scales = edges.count_sources_by_relation()[heads] / np.maximum(counts.anchor_counts, 1)
    tautology_counts = _count_tautologies(edges, heads, bodies) / scales.clip(1)
    true_counts = (counts.true_counts - tautology_counts).clip(0)
    return SampledCounts(true_counts, counts.false_counts, scales)


def _count_tautologies(edges: AdjacencyIndex, heads: ndarray, bodies: ndarray) -> ndarray:
    """[n]: the self-loops that a symmetry rule concludes from themselves; zero for other rules."""
    is_symmetry = (bodies[:, 0] == heads ^ 1) & (bodies[:, 1:] == NONE).all(1)
    counts = np.zeros(len(heads))
    for index in np.flatnonzero(is_symmetry):
        anchors = edges.get_sources(heads[index])
        directed_relations = np.full_like(anchors, heads[index])
        counts[index] = edges.contains_edges(directed_relations, anchors, anchors).sum()
    return counts


def count_conclusions(
    edges: AdjacencyIndex,
    answers: AdjacencyIndex,
    heads: ndarray,
    bodies: ndarray,
    get_anchors: Callable[[int], ndarray],
    budget: float,
    description: str,
) -> WalkCounts:
    """Traverse each body on `edges` from `get_anchors(head)`, and look its ends up in `answers`.

    A body stops after the tile of 64 anchors at which its cost reaches `budget`. `description`
    labels the progress bar.
    """
    counts = np.zeros((len(WalkCounts._fields), len(heads)))

    def count_job(job: ndarray) -> None:
        head, walker = int(heads[job[0]]), walks.create_walker(edges)
        counts[:, job] = _count_conclusions(
            edges, answers, walker, head, get_anchors(head), bodies[job], float(budget)
        )

    jobs = split_into_jobs(walks.sort_bodies(heads, bodies), heads, _CLOSED_RULES_PER_JOB)
    map_in_threads(count_job, jobs, description)
    return WalkCounts(*counts)


@jit.without_gil
def _count_conclusions(
    edges: AdjacencyIndex,
    answers: AdjacencyIndex,
    walker: walks.Walker,
    head: int,
    anchors: ndarray,
    bodies: ndarray,
    budget: float,
) -> WalkCounts:
    table = np.zeros((4, len(bodies)), np.int64)
    true_counts, false_counts, anchor_counts, costs = table[0], table[1], table[2], table[3]
    reached_lanes, reached_entities = walker.reached_lanes, walker.reached_entities
    state, answer_lanes = walker.state, np.zeros(len(reached_lanes), uint64)
    active_bodies, active_count = np.arange(len(bodies)), len(bodies)
    for tile_start in range(0, len(anchors), bits.LANES):
        tile = anchors[tile_start : tile_start + bits.LANES]
        _mark_answers(answers, head, tile, answer_lanes)
        walks.start_tile(walker, tile)
        next_active_count = 0
        for active_index in range(active_count):
            body, true_count, false_count = active_bodies[active_index], 0, 0
            state[walks.VISITED_EDGES] = state[walks.CYCLE_CHECKS] = 0
            for i in range(walks.walk_body(edges, walker, bodies, body)):
                entity = reached_entities[i]
                true_count += bits.count_bits(reached_lanes[entity] & answer_lanes[entity])
                false_count += bits.count_bits(reached_lanes[entity] & ~answer_lanes[entity])
            true_counts[body] += true_count
            false_counts[body] += false_count
            anchor_counts[body] += len(tile)
            costs[body] += state[walks.VISITED_EDGES] + state[walks.CYCLE_CHECKS] + _TILE_OVERHEAD
            if costs[body] < budget:
                active_bodies[next_active_count] = body
                next_active_count += 1
        active_count = next_active_count
        if not active_count:
            break
        _clear_answers(answers, head, tile, answer_lanes)
    return WalkCounts(true_counts, false_counts, anchor_counts, costs)


@jit.serial_without_refcount
def _mark_answers(answers: AdjacencyIndex, head: int, tile: ndarray, answer_lanes: ndarray) -> None:
    for lane in range(len(tile)):
        start, stop = get_neighbor_range(answers, head, tile[lane])
        for edge in range(start, stop):
            answer_lanes[answers.targets[edge]] |= bits.make_bit(lane)


@jit.serial_without_refcount
def _clear_answers(
    answers: AdjacencyIndex, head: int, tile: ndarray, answer_lanes: ndarray
) -> None:
    for anchor in tile:
        start, stop = get_neighbor_range(answers, head, anchor)
        for edge in range(start, stop):
            answer_lanes[answers.targets[edge]] = 0


@jit.without_gil
def _count_constant_rules(
    edges: AdjacencyIndex, heads: ndarray, bodies: ndarray, answers: ndarray, ends: ndarray
) -> RuleCounts:
    table, matches = np.zeros((3, len(heads))), np.empty(len(edges.out_starts), np.int32)
    true_counts, conclusion_counts, pca_counts = table[0], table[1], table[2]
    for rule in range(len(heads)):
        match_count = find_matching_entities(
            edges, bodies[rule], ends[rule], answers[rule], matches
        )
        conclusion_counts[rule] = match_count
        for entity in matches[:match_count]:
            start, stop = get_neighbor_range(edges, heads[rule], entity)
            answer = entity if answers[rule] == SELF else answers[rule]
            true_counts[rule] += has_edge(edges, heads[rule], entity, answer)
            pca_counts[rule] += start < stop
    return RuleCounts(true_counts, conclusion_counts, pca_counts)
