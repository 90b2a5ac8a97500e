"""A CSR view of `TripleIndex` with constant-time neighbor lookups, for Numba kernels."""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray, uint64
from torch import Tensor

from tercet.common.memory import require_memory
from tercet.graph.index import EdgeList, TripleIndex, check_key_range
from tercet.kernels import bits, jit
from tercet.kernels.key_encoding import KeyEncoding
from tercet.kernels.keys import find_lower_bound


class AdjacencyIndex(NamedTuple):
    """Each fact as a forward and an inverse edge.

    A group is the edges of one (directed relation, source), and groups are sorted by that pair.
    """

    source_bitsets: ndarray  # [directed relations, words]: one bit per entity that has a group
    word_offsets: ndarray  # [directed relations, words]: the number of groups before each word
    first_group: ndarray  # [directed relations + 1]
    sources: ndarray  # [groups]
    starts: ndarray  # [groups + 1]: offsets into `targets`
    targets: ndarray  # [edges], ascending within a group
    # The same edges, sorted by (source, directed relation, target):
    out_starts: ndarray  # [entities + 1]
    out_relations: ndarray  # [edges]: directed relations
    out_targets: ndarray  # [edges]

    @property
    def entity_count(self) -> int:
        return len(self.out_starts) - 1

    @property
    def directed_relation_count(self) -> int:
        return len(self.source_bitsets)

    def get_sources(self, directed_relation: int) -> ndarray:
        """The distinct entities that have an edge of `directed_relation`, ascending."""
        start, stop = self.first_group[directed_relation : directed_relation + 2]
        return self.sources[start:stop]

    def get_edges(self, directed_relation: int, edge_indices: ndarray) -> tuple[ndarray, ndarray]:
        """The sources and targets at `edge_indices`, which count within `directed_relation`."""
        first_group, stop_group = self.first_group[directed_relation : directed_relation + 2]
        starts = self.starts[first_group : stop_group + 1]
        global_indices = starts[0] + edge_indices
        groups = first_group + starts.searchsorted(global_indices, "right") - 1
        return self.sources[groups], self.targets[global_indices]

    def count_edges_by_relation(self) -> ndarray:
        """[directed relations]"""
        return np.diff(self.starts[self.first_group])

    def count_sources_by_relation(self) -> ndarray:
        """[directed relations]"""
        return np.diff(self.first_group)

    def count_edges_by_entity(self) -> ndarray:
        """[entities]: the degree, with inverse edges included."""
        return np.diff(self.out_starts)

    def get_neighbor_ranges(
        self, directed_relations: ndarray, sources: ndarray
    ) -> tuple[ndarray, ndarray]:
        """The starts and stops in `targets` of the neighbors of each (relation, source) pair."""
        return _get_neighbor_ranges(
            self, directed_relations.astype(np.int64), sources.astype(np.int64)
        )

    def contains_edges(
        self, directed_relations: ndarray, sources: ndarray, targets: ndarray
    ) -> ndarray:
        columns = directed_relations, sources, targets
        return _contains_edges(self, *(ids.astype(np.int64) for ids in columns))


def build_adjacency_index(
    triples: Tensor | ndarray, entity_count: int, relation_count: int
) -> AdjacencyIndex:
    check_key_range(entity_count, relation_count)
    directed_count, word_count = 2 * relation_count, entity_count // 64 + 1
    require_memory(
        16 * directed_count * word_count + 150 * len(triples),
        "Building the adjacency index",
        "Use a subgraph.",
    )
    edges = TripleIndex(np.asarray(triples, np.int64), entity_count, relation_count).list_edges()
    starts = np.flatnonzero(
        np.diff(edges.directed_relations * entity_count + edges.sources, prepend=-1)
    )
    group_relations, group_sources = edges.directed_relations[starts], edges.sources[starts]

    source_bitsets = np.zeros((directed_count, word_count), uint64)
    source_bits = uint64(1) << (group_sources % 64).astype(uint64)
    np.bitwise_or.at(source_bitsets, (group_relations, group_sources // 64), source_bits)
    group_counts = np.bitwise_count(source_bitsets)
    word_offsets = group_counts.cumsum(dtype=np.int64).reshape(group_counts.shape) - group_counts

    return AdjacencyIndex(
        source_bitsets,
        word_offsets.astype(np.int32),
        group_relations.searchsorted(np.arange(directed_count + 1)),
        group_sources.astype(np.int32),
        np.append(starts, len(edges.targets)),
        edges.targets.astype(np.int32),
        *_sort_by_source(edges, entity_count, directed_count),
    )


def _sort_by_source(
    edges: EdgeList, entity_count: int, directed_count: int
) -> tuple[ndarray, ndarray, ndarray]:
    """The three `out_` fields of AdjacencyIndex."""
    encoding = KeyEncoding(directed_count, entity_count)
    keys = encoding.encode_ids(edges.sources, edges.directed_relations, edges.targets)
    keys.sort()
    return (
        keys.searchsorted(encoding.encode_prefix(np.arange(entity_count + 1), 0)),
        encoding.decode_middle(keys).astype(np.int32),
        encoding.decode_minor(keys).astype(np.int32),
    )


@jit.serial_without_refcount
def find_group_range(
    source_bitset: ndarray, word_offsets: ndarray, starts: ndarray, source: Any
) -> tuple[int, int]:
    """`get_neighbor_range` for a loop that has already selected one directed relation's rows."""
    word, bit = source_bitset[source >> 6], bits.make_bit(source & 63)
    if not word & bit:
        return 0, 0
    group = word_offsets[source >> 6] + bits.count_bits(word & (bit - uint64(1)))
    return starts[group], starts[group + 1]


@jit.serial_without_refcount
def get_neighbor_range(
    edges: AdjacencyIndex, directed_relation: Any, source: Any
) -> tuple[int, int]:
    """The range [start, stop) in `edges.targets` of the neighbors of `source`."""
    source_bitset = edges.source_bitsets[directed_relation]
    word_offsets = edges.word_offsets[directed_relation]
    return find_group_range(source_bitset, word_offsets, edges.starts, source)


@jit.serial_without_refcount
def has_edge(edges: AdjacencyIndex, directed_relation: Any, source: Any, target: Any) -> bool:
    start, stop = get_neighbor_range(edges, directed_relation, source)
    index = find_lower_bound(edges.targets, target, start, stop)
    return index < stop and edges.targets[index] == target


@jit.without_gil
def _get_neighbor_ranges(
    edges: AdjacencyIndex, directed_relations: ndarray, sources: ndarray
) -> tuple[ndarray, ndarray]:
    starts, stops = np.empty(len(sources), np.int64), np.empty(len(sources), np.int64)
    for i in range(len(sources)):
        starts[i], stops[i] = get_neighbor_range(edges, directed_relations[i], sources[i])
    return starts, stops


@jit.without_gil
def _contains_edges(
    edges: AdjacencyIndex, directed_relations: ndarray, sources: ndarray, targets: ndarray
) -> ndarray:
    is_edge = np.empty(len(sources), np.bool_)
    for i in range(len(sources)):
        is_edge[i] = has_edge(edges, directed_relations[i], sources[i], targets[i])
    return is_edge
