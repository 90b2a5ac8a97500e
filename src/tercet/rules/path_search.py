"""Depth-first search for one grounding of a rule body."""

import numpy as np
from numpy import ndarray

from tercet.kernels import jit
from tercet.rules.adjacency import AdjacencyIndex, get_neighbor_range, has_edge
from tercet.rules.language import MAX_LENGTH, NONE, SELF

DEFAULT_MAX_EDGES = np.int64(2**16)  # for `find_path`, where a rule is tested on many anchors


@jit.serial
def create_path_buffer() -> ndarray:
    """Space for the entities of a path, followed by the search stack of `find_path`."""
    return np.empty(3 * (MAX_LENGTH + 1), np.int64)


@jit.without_gil
def find_path(
    edges: AdjacencyIndex, body: ndarray, end: int, excluded: int, path: ndarray, max_edges: int
) -> bool:
    """Whether `body` leads from `path[0]` to `end` with no variable bound to `excluded`.

    `path` comes from `create_path_buffer`, and on success starts with the entities of the
    grounding. `end` is an entity, SELF or NONE (any entity). The search returns False once it has
    visited `max_edges` edges.
    """
    length, source = 0, np.int64(path[0])
    while length < len(body) and body[length] >= 0:
        length += 1
    if source in (excluded, end):
        return False
    destination, depth, has_descended = source if end == SELF else end, 0, True
    next_edges, stops = path[MAX_LENGTH + 1 :], path[2 * MAX_LENGTH + 2 :]
    while 0 <= depth < length:
        if depth == length - 1 and destination != NONE:
            path[length] = destination
            depth += 1 if has_edge(edges, body[depth], path[depth], destination) else -1
            has_descended = False
            continue
        if has_descended:
            next_edges[depth], stops[depth] = get_neighbor_range(edges, body[depth], path[depth])
        if next_edges[depth] == stops[depth]:
            depth, has_descended = depth - 1, False
            continue
        if not max_edges:
            return False
        max_edges -= 1
        target = path[depth + 1] = edges.targets[next_edges[depth]]
        next_edges[depth] += 1
        has_descended = target != excluded and target != destination
        for i in range(depth + 1):
            has_descended &= path[i] != target
        depth += has_descended
    return depth == length


@jit.without_gil
def find_matching_entities(
    edges: AdjacencyIndex, body: ndarray, end: int, answer: int, matches: ndarray
) -> int:
    """Write to `matches` each X that satisfies the body of a rule with constants.

    Returns the number of matches. The buffer needs space for one more than the entity count.
    """
    count = 0
    if body[0] == NONE:
        for entity in range(len(edges.out_starts) - 1):
            matches[count] = entity
            count += entity != answer and edges.out_starts[entity] < edges.out_starts[entity + 1]
    elif end >= 0 and (len(body) == 1 or body[1] == NONE):
        start, stop = get_neighbor_range(edges, body[0] ^ 1, end)
        for entity in edges.targets[start:stop]:
            matches[count] = entity
            count += entity != answer and entity != end
    else:
        path = create_path_buffer()
        for group in range(edges.first_group[body[0]], edges.first_group[body[0] + 1]):
            matches[count] = path[0] = edges.sources[group]
            count += find_path(
                edges, body, np.int64(end), np.int64(answer), path, DEFAULT_MAX_EDGES
            )
    return count
