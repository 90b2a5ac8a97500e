"""Candidate bodies for closed rules, by bidirectional search between the ends of sampled facts.

A body is encoded as an integer in base `directed_relation_count + 1`: digit i is 1 + the directed
relation of atom i, so that code 0 is the empty body.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from tercet.kernels import jit
from tercet.rules.adjacency import AdjacencyIndex, get_neighbor_range, has_edge
from tercet.rules.language import NONE, encode_directed_relation, reverse_bodies
from tercet.rules.walks import is_unvisited

MAX_SEARCH_LENGTH = 5
_TABLE_SIZE = 2**18  # slots of the hash table that holds one relation's bodies
_MAX_LOAD_FACTOR = 0.8
# Columns of that table's statistics, interleaved so that an update touches one cache line.
_FACT_COUNT = 0  # the facts that the body connects
_LAST_FACT = 1  # 1 + the index of the last of them
_LAST_PROBABILITY = 2  # the highest probability for that fact
_PROBABILITY_SUM = 3
_FROM_ROOT, _TO_ROOT = range(2)  # columns of `_SearchTree.branching`


class CandidateBodies(NamedTuple):
    bodies: ndarray  # [n, max_length]
    fact_counts: ndarray  # [n]: the sampled facts whose ends the body connects
    # [n]: the sum, over those facts, of the probability that a random walk along the body from
    # one end reaches the other
    gains: ndarray


class _SearchTree(NamedTuple):
    """Paths from one end of a fact, stored level by level."""

    path_ends: ndarray  # [paths]
    parents: ndarray  # [paths]
    codes: ndarray  # [paths]
    branching: ndarray  # [paths, 2]: the product of the fan-outs along the path, in each direction
    level_starts: ndarray


def sample_bodies(
    edges: AdjacencyIndex,
    relation: int,
    max_length: int,
    sample_size: int,
    beam_width: int,
    seed: int,
) -> CandidateBodies:
    """Search between the ends of `sample_size` facts, with about `beam_width` paths per level."""
    head = encode_directed_relation(relation)
    base = edges.directed_relation_count + 1
    digit_values = base ** np.arange(max_length)

    def decode_bodies(codes: ndarray) -> ndarray:
        return codes[:, None] // digit_values % base - 1

    generator = np.random.default_rng([seed, head])
    edge_indices = generator.permutation(edges.count_edges_by_relation()[head])[:sample_size]
    pairs = np.stack(edges.get_edges(head, edge_indices), 1)
    # The longer half of a path is searched from the end with the lower degree.
    degrees = edges.count_edges_by_entity()
    starts_at_tail = degrees[pairs[:, 0]] > degrees[pairs[:, 1]]
    code_parts, statistics_parts = [], []
    for is_inverse, oriented in enumerate((pairs[~starts_at_tail], pairs[starts_at_tail, ::-1])):
        oriented = np.ascontiguousarray(oriented, np.int64)
        codes, statistics = _search_paths(
            edges, head + is_inverse, oriented, max_length, beam_width, seed
        )
        slots = np.flatnonzero(codes)
        bodies = decode_bodies(codes[slots])
        code_parts.append(((reverse_bodies(bodies) if is_inverse else bodies) + 1) @ digit_values)
        statistics_parts.append(statistics[slots])
    codes, body_indices = np.unique(np.concatenate(code_parts), return_inverse=True)
    statistics = np.concatenate(statistics_parts)
    return CandidateBodies(
        bodies=decode_bodies(codes).astype(np.int32),
        fact_counts=np.bincount(body_indices, statistics[:, _FACT_COUNT]),
        gains=np.bincount(body_indices, statistics[:, _PROBABILITY_SUM]),
    )


@jit.without_gil
def _search_paths(
    edges: AdjacencyIndex, head: int, pairs: ndarray, max_length: int, beam_width: int, seed: int
) -> tuple[ndarray, ndarray]:
    """The hash table of the bodies that connect `pairs` [n, 2]: codes (0 if empty), statistics."""
    np.random.seed(seed)
    codes, statistics = np.zeros(_TABLE_SIZE, np.int64), np.zeros((_TABLE_SIZE, 4), np.float32)
    forward, backward = _create_tree(beam_width), _create_tree(beam_width)
    # One level of `backward`, as a linked list of paths per last entity.
    first_paths = np.full(len(edges.out_starts), NONE)
    siblings = np.empty(len(backward.path_ends), np.int64)
    base, body_count = len(edges.source_bitsets) + 1, 0
    for fact in range(len(pairs)):
        source, target = pairs[fact]
        for directed_relation in range(len(edges.source_bitsets)):
            if directed_relation != head and has_edge(edges, directed_relation, source, target):
                code = np.int64(directed_relation + 1)
                body_count += _record_body(codes, statistics, code, fact, 1.0, body_count)
        if source == target:
            continue
        answer_counts = (
            _count_neighbors(edges, head, source),
            _count_neighbors(edges, head ^ 1, target),
        )
        forward_depth, backward_depth = (max_length + 1) // 2, max_length // 2
        _build_tree(edges, forward, source, target, forward_depth, beam_width, np.bool_(False))
        _build_tree(edges, backward, target, source, backward_depth, beam_width, np.bool_(True))
        for suffix_length in range(1, backward_depth + 1):
            start = backward.level_starts[suffix_length]
            stop = backward.level_starts[suffix_length + 1]
            for suffix in range(start, stop):
                entity = backward.path_ends[suffix]
                siblings[suffix], first_paths[entity] = first_paths[entity], suffix
            remaining_joins = 4 * beam_width
            max_prefix_length = min(suffix_length + 1, max_length - suffix_length)
            for prefix_length in range(suffix_length, max_prefix_length + 1):
                level_starts = forward.level_starts
                for prefix in range(level_starts[prefix_length], level_starts[prefix_length + 1]):
                    suffix = first_paths[forward.path_ends[prefix]]
                    while suffix != NONE and remaining_joins:
                        next_entity = backward.path_ends[backward.parents[suffix]]
                        if is_unvisited(forward.path_ends, forward.parents, prefix, next_entity):
                            code = (
                                forward.codes[prefix] + backward.codes[suffix] * base**prefix_length
                            )
                            probability = _estimate_probability(
                                forward, prefix, backward, suffix, answer_counts
                            )
                            body_count += _record_body(
                                codes, statistics, code, fact, probability, body_count
                            )
                            remaining_joins -= 1
                        suffix = siblings[suffix]
            for suffix in range(start, stop):
                first_paths[backward.path_ends[suffix]] = NONE
    return codes, statistics


@jit.serial_without_refcount
def _estimate_probability(
    forward: _SearchTree,
    prefix: int,
    backward: _SearchTree,
    suffix: int,
    answer_counts: tuple[int, int],
) -> float:
    """Of a random walk along the joined path finding an answer, in the better direction."""
    from_source = forward.branching[prefix, _FROM_ROOT] * backward.branching[suffix, _TO_ROOT]
    from_target = forward.branching[prefix, _TO_ROOT] * backward.branching[suffix, _FROM_ROOT]
    return min(1.0, max(answer_counts[0] / from_source, answer_counts[1] / from_target))


@jit.serial
def _create_tree(beam_width: int) -> _SearchTree:
    capacity = 6 * beam_width + 1
    columns, branching = np.empty((3, capacity), np.int64), np.ones((capacity, 2), np.float32)
    return _SearchTree(columns[0], columns[1], columns[2], branching, np.zeros(5, np.int64))


@jit.serial_without_refcount
def _count_neighbors(edges: AdjacencyIndex, directed_relation: int, entity: int) -> int:
    start, stop = get_neighbor_range(edges, directed_relation, entity)
    return stop - start


@jit.without_gil
def _build_tree(
    edges: AdjacencyIndex,
    tree: _SearchTree,
    root: int,
    excluded: int,
    depth: int,
    beam_width: int,
    is_backward: bool,
) -> None:
    """Fill `tree` with a systematic sample of the acyclic paths from `root` that avoid `excluded`.

    With `is_backward`, the codes describe the paths as traversed toward the root.
    """
    path_ends, parents, codes, branching, level_starts = tree
    base, path_count = len(edges.source_bitsets) + 1, 1
    path_ends[0], parents[0], codes[0], level_starts[1] = root, NONE, 0, 1
    for level in range(depth):
        for path in range(level_starts[level], level_starts[level + 1]):
            start, stop = edges.out_starts[path_ends[path]], edges.out_starts[path_ends[path] + 1]
            # The quota that earlier paths of the level left unused goes to the later ones.
            unused_width = beam_width - path_count + level_starts[level + 1]
            quota = max(1, unused_width // (level_starts[level + 1] - path))
            stride = max(1.0, (stop - start) / quota)
            position = start + np.random.random() * stride
            while position < stop and path_count < len(path_ends):
                relation, target = (
                    edges.out_relations[int(position)],
                    edges.out_targets[int(position)],
                )
                position += stride
                if target != excluded and is_unvisited(path_ends, parents, path, target):
                    path_ends[path_count], parents[path_count] = target, path
                    if is_backward:
                        codes[path_count] = codes[path] * base + (relation ^ 1) + 1
                    else:
                        codes[path_count] = codes[path] + (relation + 1) * base**level
                    fan_out = _count_neighbors(edges, relation, path_ends[path])
                    fan_in = _count_neighbors(edges, relation ^ 1, target)
                    branching[path_count, _FROM_ROOT] = branching[path, _FROM_ROOT] * fan_out
                    branching[path_count, _TO_ROOT] = branching[path, _TO_ROOT] * fan_in
                    path_count += 1
        level_starts[level + 2] = path_count


@jit.serial_without_refcount
def _record_body(
    codes: ndarray, statistics: ndarray, code: int, fact: int, probability: float, body_count: int
) -> int:
    """Keep the body's highest `probability` for `fact`. Returns 1 if the body was inserted."""
    slot = (code * 0x1E3779B97F4A7C15 >> 40) & (_TABLE_SIZE - 1)
    while codes[slot] and codes[slot] != code:
        slot = (slot + 1) & (_TABLE_SIZE - 1)
    is_new = codes[slot] == 0
    if is_new and body_count > _TABLE_SIZE * _MAX_LOAD_FACTOR:
        return 0
    codes[slot] = code
    if statistics[slot, _LAST_FACT] != fact + 1:
        statistics[slot, _LAST_FACT], statistics[slot, _LAST_PROBABILITY] = fact + 1, 0
        statistics[slot, _FACT_COUNT] += 1
    previous_probability = statistics[slot, _LAST_PROBABILITY]
    statistics[slot, _PROBABILITY_SUM] += max(0.0, probability - previous_probability)
    statistics[slot, _LAST_PROBABILITY] = max(probability, previous_probability)
    return int(is_new)
