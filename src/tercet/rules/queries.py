"""The distinct queries of a list of triples, and the mapping from each query to its triples."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from tercet.graph.graph import Side
from tercet.rules.language import encode_directed_relation


class TileTriples(NamedTuple):
    """The triples of a tile of queries. All fields are [triples]."""

    triple_indices: ndarray
    lanes: ndarray  # the index of the triple's query within the tile
    answers: ndarray


class UniqueQueries:
    """`directed_relations` and `anchors` [queries] are sorted by that pair."""

    def __init__(self, triples: ndarray, side: Side, entity_count: int) -> None:
        directed_relations = encode_directed_relation(triples[:, 1], side)
        keys = directed_relations * entity_count + triples[:, side.anchor_column]
        unique_keys, self._query_indices = np.unique(keys, return_inverse=True)
        self.directed_relations, self.anchors = np.divmod(unique_keys, entity_count)
        self._answers = triples[:, side.answer_column]
        self._triple_order = self._query_indices.argsort(kind="stable")
        sorted_queries = self._query_indices[self._triple_order]
        self._starts = sorted_queries.searchsorted(np.arange(len(unique_keys) + 1))

    def get_triples(self, query_indices: ndarray) -> TileTriples:
        """`query_indices` must be consecutive."""
        first_query, last_query = query_indices[0], query_indices[-1]
        indices = self._triple_order[self._starts[first_query] : self._starts[last_query + 1]]
        lanes = self._query_indices[indices] - first_query
        return TileTriples(indices, lanes, self._answers[indices])
