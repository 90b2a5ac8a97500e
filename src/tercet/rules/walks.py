"""Bit-parallel traversal of a rule body from a tile of 64 anchors, one bit (lane) per anchor.

Anchors that reach the same hub traverse its edges once, and bodies in the order of `sort_bodies`
traverse a common prefix once. No path visits an entity twice. Every `relation` in this module is a
directed relation.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray, uint64

from tercet.kernels import bits, jit
from tercet.rules.adjacency import AdjacencyIndex, find_group_range
from tercet.rules.language import MAX_LENGTH, NONE

# Capacity for partial paths of three or more edges. Shorter paths always fit.
LONG_PATH_CAPACITY = 2**21

# Columns of `Walker.lane_masks`. Each holds the lanes in which the entity is:
_ANCHOR = 0  # the anchor
_INTERIOR = 1  # on a path before the frontier
_ENDS_ONE_PATH = 2  # the end of at least one frontier path
_ENDS_TWO_PATHS = 3  # the end of at least two frontier paths; set for level 2 only

# Items of `Walker.state`.
_DEPTH = 0  # the deepest valid level
_FRONTIER_LEVEL = 1  # or NONE
_FRONTIER_SIZE = 2
_REACHED_COUNT = 3
VISITED_EDGES = 4  # never decreases when a lane is added
CYCLE_CHECKS = 5  # the paths tested for a repeated entity
HAS_OVERFLOWED = 6  # 1 if the paths exceeded the capacity


class Walker(NamedTuple):
    """The buffers of one thread's traversal."""

    # A tree of partial paths, stored level by level. Level 0 holds the anchors.
    path_ends: ndarray  # [paths]: the last entity
    path_lanes: ndarray  # [paths]
    parents: ndarray  # [paths]; NONE at levels 0 and 1
    siblings: ndarray  # [paths]: the next frontier path with the same last entity
    level_starts: ndarray  # [MAX_LENGTH + 1]
    level_relations: ndarray  # [MAX_LENGTH + 1]: the relation followed from each level
    # The frontier: the level from which a body's last atom is followed, grouped by last entity.
    lane_masks: ndarray  # [entities, 4]
    first_paths: ndarray  # [entities]: the start of each entity's list in `siblings`
    frontier: ndarray  # [entities]: the distinct last entities
    # The result.
    reached_lanes: ndarray  # [entities]
    reached_entities: ndarray  # [entities + 1]: those with a nonzero `reached_lanes`
    state: ndarray  # [7]


def create_walker(edges: AdjacencyIndex) -> Walker:
    entity_count, max_edge_count = edges.entity_count, int(edges.count_edges_by_relation().max())
    capacity = bits.LANES + entity_count + max_edge_count + LONG_PATH_CAPACITY
    state = np.zeros(HAS_OVERFLOWED + 1, np.int64)
    state[_FRONTIER_LEVEL] = NONE
    return Walker(
        path_ends=np.empty(capacity, np.int32),
        path_lanes=np.empty(capacity, uint64),
        parents=np.empty(capacity, np.int32),
        siblings=np.empty(capacity, np.int32),
        level_starts=np.zeros(MAX_LENGTH + 1, np.int64),
        level_relations=np.zeros(MAX_LENGTH + 1, np.int64),
        lane_masks=np.zeros((entity_count, 4), uint64),
        first_paths=np.empty(entity_count, np.int32),
        frontier=np.empty(entity_count, np.int32),
        reached_lanes=np.zeros(entity_count, uint64),
        reached_entities=np.empty(entity_count + 1, np.int32),
        state=state,
    )


def sort_bodies(groups: ndarray, bodies: ndarray) -> ndarray:
    """The permutation that sorts by (group, length, body), so that common prefixes are adjacent."""
    return np.lexsort((*bodies.T[::-1], (bodies >= 0).sum(1), groups))


@jit.without_gil
def start_tile(walker: Walker, anchors: ndarray) -> None:
    """Reset `walker` to at most 64 new `anchors`."""
    _set_frontier(walker, np.int64(NONE))
    for lane in range(walker.level_starts[1]):
        walker.lane_masks[walker.path_ends[lane], _ANCHOR] = 0
    for lane in range(len(anchors)):
        walker.path_ends[lane], walker.parents[lane] = anchors[lane], NONE
        walker.path_lanes[lane] = bits.make_bit(lane)
        walker.lane_masks[anchors[lane], _ANCHOR] |= bits.make_bit(lane)
    walker.level_starts[1], walker.state[_DEPTH] = len(anchors), 0


@jit.without_gil
def walk_body(edges: AdjacencyIndex, walker: Walker, bodies: ndarray, index: int) -> int:
    """Traverse `bodies[index]`. Returns the number of valid items in `walker.reached_entities`."""
    last_level = 0
    while last_level + 1 < bodies.shape[1] and bodies[index, last_level + 1] >= 0:
        last_level += 1
    prefix_length = 0  # shared with the previous body
    while (
        prefix_length < min(last_level, walker.state[_DEPTH])
        and walker.level_relations[prefix_length] == bodies[index, prefix_length]
    ):
        prefix_length += 1
    for level in range(prefix_length, last_level):
        _extend_paths(edges, walker, level, np.int64(bodies[index, level]))
    if walker.level_starts[last_level] == walker.level_starts[last_level + 1]:
        return 0
    last_relation = np.int64(bodies[index, last_level])
    return _expand_frontier(edges, walker, last_level, last_relation, last_level == 0)


@jit.without_gil
def _extend_paths(edges: AdjacencyIndex, walker: Walker, level: int, relation: int) -> None:
    """Build level `level + 1` of the tree by following `relation` from each path of `level`."""
    path_ends, path_lanes, parents = walker.path_ends, walker.path_lanes, walker.parents
    lane_masks, path_count = walker.lane_masks, walker.level_starts[level + 1]
    if level == 0:  # Anchors with a common neighbor continue from it as one path.
        # `level != 0` is False, but not a literal, for which Numba would compile a second version.
        for i in range(_expand_frontier(edges, walker, level, relation, level != 0)):
            entity = walker.reached_entities[i]
            path_ends[path_count], parents[path_count] = entity, NONE
            path_lanes[path_count] = walker.reached_lanes[entity]
            path_count += 1
    else:
        if walker.state[_FRONTIER_LEVEL] > level:
            _set_frontier(walker, np.int64(NONE))
        source_bitset, word_offsets = edges.source_bitsets[relation], edges.word_offsets[relation]
        starts, targets = edges.starts, edges.targets
        visited_edges = path_count - walker.level_starts[level]
        for path in range(walker.level_starts[level], walker.level_starts[level + 1]):
            start, stop = find_group_range(source_bitset, word_offsets, starts, path_ends[path])
            if path_count + stop - start > len(path_ends):
                walker.state[HAS_OVERFLOWED] = 1
                break
            visited_edges += stop - start
            for edge in range(start, stop):
                target = targets[edge]
                lanes = path_lanes[path] & ~lane_masks[target, _ANCHOR]
                if lanes and is_unvisited(path_ends, parents, path, target):
                    path_ends[path_count], parents[path_count] = target, path
                    path_lanes[path_count] = lanes
                    path_count += 1
        walker.state[VISITED_EDGES] += visited_edges
    walker.level_relations[level], walker.level_starts[level + 2] = relation, path_count
    walker.state[_DEPTH] = level + 1


@jit.serial_without_refcount
def is_unvisited(path_ends: ndarray, parents: ndarray, path: Any, entity: Any) -> bool:
    """Whether neither `path` nor any of its ancestors ends at `entity`."""
    while path != NONE:
        if path_ends[path] == entity:
            return False
        path = parents[path]
    return True


@jit.without_gil
def _set_frontier(walker: Walker, level: Any) -> None:
    """Clear the frontier, then group the paths of `level`, unless it is NONE, by last entity."""
    path_ends, path_lanes, lane_masks = walker.path_ends, walker.path_lanes, walker.lane_masks
    frontier, level_starts, frontier_size = walker.frontier, walker.level_starts, 0
    for i in range(walker.state[_FRONTIER_SIZE]):
        lane_masks[frontier[i], _ENDS_ONE_PATH] = lane_masks[frontier[i], _ENDS_TWO_PATHS] = 0
    for path in range(level_starts[1], level_starts[max(walker.state[_FRONTIER_LEVEL], 0)]):
        lane_masks[path_ends[path], _INTERIOR] = 0
    if level != NONE:
        for path in range(level_starts[1], level_starts[level]):
            lane_masks[path_ends[path], _INTERIOR] |= path_lanes[path]
        for path in range(level_starts[level], level_starts[level + 1]):
            entity = path_ends[path]
            if not lane_masks[entity, _ENDS_ONE_PATH]:
                frontier[frontier_size], walker.first_paths[entity] = entity, NONE
                frontier_size += 1
            # Two paths of level 2 have different interior entities, so one avoids any target.
            if level != 2 or path_lanes[path] & ~lane_masks[entity, _ENDS_ONE_PATH]:
                walker.siblings[path], walker.first_paths[entity] = walker.first_paths[entity], path
            if level == 2:
                repeated_lanes = lane_masks[entity, _ENDS_ONE_PATH] & path_lanes[path]
                lane_masks[entity, _ENDS_TWO_PATHS] |= repeated_lanes
            lane_masks[entity, _ENDS_ONE_PATH] |= path_lanes[path]
    walker.state[_FRONTIER_SIZE], walker.state[_FRONTIER_LEVEL] = frontier_size, level


@jit.without_gil
def _expand_frontier(
    edges: AdjacencyIndex, walker: Walker, level: int, relation: int, allow_self_loops: bool
) -> int:
    """Follow `relation` from `level` into the result buffers; returns the reached entity count."""
    if walker.state[_FRONTIER_LEVEL] != level:
        _set_frontier(walker, level)
    # Reading the fields once keeps reference counting out of the loops.
    source_bitset, word_offsets = edges.source_bitsets[relation], edges.word_offsets[relation]
    starts, targets = edges.starts, edges.targets
    path_ends, path_lanes, parents = walker.path_ends, walker.path_lanes, walker.parents
    siblings, first_paths, frontier = walker.siblings, walker.first_paths, walker.frontier
    reached_lanes, reached_entities = walker.reached_lanes, walker.reached_entities
    lane_masks = walker.lane_masks

    for i in range(walker.state[_REACHED_COUNT]):
        reached_lanes[reached_entities[i]] = 0
    reached_count, visited_edges, cycle_checks = 0, walker.state[_FRONTIER_SIZE], 0
    for i in range(walker.state[_FRONTIER_SIZE]):
        source = frontier[i]
        start, stop = find_group_range(source_bitset, word_offsets, starts, source)
        visited_edges += stop - start
        for edge in range(start, stop):
            target = targets[edge]
            lanes = lane_masks[source, _ENDS_ONE_PATH] & ~reached_lanes[target]
            if not allow_self_loops:
                lanes = lanes & ~lane_masks[target, _ANCHOR] if target != source else uint64(0)
            # The lanes in which every path to `source` may already contain `target`.
            cyclic = lanes & lane_masks[target, _INTERIOR] & ~lane_masks[source, _ENDS_TWO_PATHS]
            if cyclic:
                path = first_paths[source]
                while cyclic and path != NONE:
                    if cyclic & path_lanes[path] and is_unvisited(path_ends, parents, path, target):
                        cyclic &= ~path_lanes[path]
                    path = siblings[path]
                    cycle_checks += 1
                lanes &= ~cyclic
            if lanes:
                reached_entities[reached_count] = target
                reached_count += reached_lanes[target] == 0
                reached_lanes[target] |= lanes
    walker.state[_REACHED_COUNT] = reached_count
    walker.state[CYCLE_CHECKS] += cycle_checks
    walker.state[VISITED_EDGES] += visited_edges
    return reached_count
