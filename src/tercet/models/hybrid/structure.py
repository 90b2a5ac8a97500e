"""Features from the graph structure: random walks, degrees, entity types and existing links."""

import numpy as np
from numpy import float32, ndarray
from scipy.sparse import csr_array, vstack

from tercet.kernels import bits, jit
from tercet.rules.adjacency import AdjacencyIndex

# Walk probabilities are summed in bins of lengths 2, 3, 4, 5-6 and 7-8. These lengths end a bin.
_WALK_LENGTHS = 2, 3, 4, 6, 8
_BIN_BY_LENGTH = np.array([-1, 0, 1, 2, 3, 3, 4, 4])  # indexed by length - 1
WALK_BIN_FEATURES = tuple(f"walks_log_probability_{length}" for length in _WALK_LENGTHS)
# The number of edges that the walks from one tile of anchors may visit. The second term keeps
# their cost proportional to that of the other features, which grows with the number of entities.
_MAX_WALK_EDGES, _MAX_WALK_EDGES_PER_ENTITY = 1_000_000, 40


def choose_walk_length(edges: AdjacencyIndex) -> int:
    """Return the longest walk length within the edge limit, for anchors sampled by degree."""
    degrees = np.diff(edges.out_starts)
    is_reached = np.zeros(edges.entity_count, bool)
    is_reached[np.random.default_rng(0).choice(edges.out_targets, bits.LANES)] = True
    remaining_edges = _MAX_WALK_EDGES + _MAX_WALK_EDGES_PER_ENTITY * edges.entity_count
    walk_length = _WALK_LENGTHS[0]
    for length in range(1, _WALK_LENGTHS[-1] + 1):
        targets = edges.out_targets[is_reached.repeat(degrees)]
        remaining_edges -= len(targets)
        if remaining_edges < 0:
            break
        if length in _WALK_LENGTHS:
            walk_length = length
        is_reached[:] = False
        is_reached[targets] = True
    return walk_length


def build_type_matrix(types: list[list[str]] | None) -> csr_array | None:
    """Return the indicator matrix [types, E] of `Graph.types`, with rows sorted by type name."""
    if not types:
        return None
    names = [name for entity_types in types for name in entity_types]
    row_by_name = {name: row for row, name in enumerate(sorted(set(names)))}
    rows = np.array([row_by_name[name] for name in names], np.int32)
    entities = np.arange(len(types), dtype=np.int32).repeat(list(map(len, types)))
    shape = len(row_by_name), len(types)
    return csr_array((np.ones(len(names), float32), (rows, entities)), shape)


class StructureFeatures:
    """`declared_types` is from `build_type_matrix`."""

    def __init__(
        self, edges: AdjacencyIndex, walk_length: int, declared_types: csr_array | None = None
    ) -> None:
        self.edges, self.walk_length, self.declared_types = edges, walk_length, declared_types
        self.log_degrees = np.log1p(np.diff(edges.out_starts), dtype=float32)
        # [types, E]: a row for the sources of each directed relation, then for each declared type
        self._type_matrix = csr_array(
            (np.ones(len(edges.sources), float32), edges.sources, edges.first_group),
            (edges.directed_relation_count, edges.entity_count),
        )
        # Statistics count only the entities that have an edge, so that they are independent of
        # those that only a held-out split contains. A declared type without any is omitted.
        self._type_sizes = edges.count_sources_by_relation()
        if declared_types is not None:
            sizes = declared_types @ (self.log_degrees > 0).astype(np.int64)
            self._type_matrix = vstack([self._type_matrix, declared_types[sizes > 0]], "csr")
            self._type_sizes = np.concatenate([self._type_sizes, sizes[sizes > 0]])

    def count_edges(self, directed_relation: int) -> ndarray:
        """Return each entity's number of outgoing edges of `directed_relation`."""
        edges, counts = self.edges, np.zeros(self.edges.entity_count, float32)
        start, stop = edges.first_group[directed_relation : directed_relation + 2]
        counts[edges.get_sources(directed_relation)] = np.diff(edges.starts[start : stop + 1])
        return counts

    def compute_type_fit(self, directed_relation: int) -> tuple[ndarray, ndarray]:
        """Return the mean and the maximum [E] of log P(`directed_relation` | type).

        An entity's types are its declared types and the other directed relations of which it is a
        source. So the fewer facts it has, the more its declared types determine the result.
        """
        matrix, is_source = self._type_matrix, self.count_edges(directed_relation) > 0
        joint_counts = matrix @ is_source.astype(float32)
        log_probabilities = np.log((joint_counts + 0.1) / (self._type_sizes + 2), dtype=float32)
        return _aggregate_over_types(
            matrix.indptr, matrix.indices, len(is_source), log_probabilities, directed_relation
        )

    def compute_walk_probabilities(self, anchors: ndarray) -> ndarray:
        """Return the end distributions [bins, E, Q] of uniform random walks from `anchors`."""
        return _propagate_walks(self.edges, anchors, _BIN_BY_LENGTH[: self.walk_length])

    def find_links(self, directed_relation: int, anchors: ndarray) -> tuple[ndarray, ndarray]:
        """Return the neighbor masks [Q, E] of `anchors`: by `directed_relation`, and by others."""
        return _find_links(self.edges, directed_relation, anchors)


@jit.without_gil
def _aggregate_over_types(
    starts: ndarray, members: ndarray, entity_count: int, type_values: ndarray, excluded_type: int
) -> tuple[ndarray, ndarray]:
    """Return the mean and the maximum of `type_values` per entity; -10 if it has no type.

    `starts` and `members` list the entities of each type in CSR format.
    """
    means, maxima = np.full(entity_count, float32(-10)), np.full(entity_count, float32(-10))
    counts = np.zeros(entity_count, float32)
    for type_index in range(len(type_values)):
        if type_index == excluded_type:
            continue
        for index in range(starts[type_index], starts[type_index + 1]):
            entity = members[index]
            counts[entity] += 1
            means[entity] += (type_values[type_index] - means[entity]) / np.float64(counts[entity])
            maxima[entity] = max(maxima[entity], type_values[type_index])
    return means, maxima


@jit.without_gil
def _propagate_walks(edges: AdjacencyIndex, anchors: ndarray, bin_by_length: ndarray) -> ndarray:
    starts, entity_count, query_count = edges.out_starts, len(edges.out_starts) - 1, len(anchors)
    max_length = len(bin_by_length)
    binned_mass = np.zeros((bin_by_length[-1] + 1, entity_count, query_count), float32)
    # Double buffers, indexed by the parity of the length.
    mass = np.zeros((2, entity_count, query_count), float32)
    is_reached = np.zeros((2, entity_count), np.bool_)
    edge_mass = np.empty(query_count, float32)
    for query in range(query_count):
        mass[0, anchors[query], query], is_reached[0, anchors[query]] = 1, True
    for length in range(max_length + 1):
        parity = length % 2
        current_mass, next_mass = mass[parity], mass[1 - parity]
        for entity in np.flatnonzero(is_reached[parity]):
            is_reached[parity, entity] = False
            inverse_degree = float32(1 / max(starts[entity + 1] - starts[entity], 1))
            if length > 1:
                bin_index = bin_by_length[length - 1]
                for query in range(query_count):
                    binned_mass[bin_index, entity, query] += current_mass[entity, query]
            if length == max_length:
                continue
            for query in range(query_count):
                edge_mass[query] = current_mass[entity, query] * inverse_degree
                current_mass[entity, query] = 0
            for edge in range(starts[entity], starts[entity + 1]):
                target = edges.out_targets[edge]
                is_reached[1 - parity, target] = True
                for query in range(query_count):
                    next_mass[target, query] += edge_mass[query]
    return binned_mass


@jit.without_gil
def _find_links(
    edges: AdjacencyIndex, directed_relation: int, anchors: ndarray
) -> tuple[ndarray, ndarray]:
    shape = len(anchors), len(edges.out_starts) - 1
    is_known, is_linked = np.zeros(shape, np.bool_), np.zeros(shape, np.bool_)
    for query, anchor in enumerate(anchors):
        for edge in range(edges.out_starts[anchor], edges.out_starts[anchor + 1]):
            if edges.out_relations[edge] == directed_relation:
                is_known[query, edges.out_targets[edge]] = True
            else:
                is_linked[query, edges.out_targets[edge]] = True
    return is_known, is_linked
