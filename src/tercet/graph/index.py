"""A set of triples as one sorted array of integer keys."""

from copy import copy
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tercet.common.errors import TercetError
from tercet.graph.graph import Side
from tercet.kernels.key_encoding import KeyEncoding, sort_unique_keys
from tercet.kernels.keys import contains_keys, expand_ranges


def check_key_range(entity_count: int, relation_count: int) -> None:
    """Raise TercetError if the keys of a graph of this size would overflow int64."""
    if 2 * relation_count * entity_count**2 >= 2**63:
        raise TercetError(
            f"{entity_count:,} entities and {relation_count:,} relations are past the limit: "
            "2 x relations x entities^2 must stay below 2^63."
        )


class EdgeList(NamedTuple):
    """Each triple as a forward and an inverse edge. All fields are int64 [edges]."""

    directed_relations: ndarray  # 2 * relation + side
    sources: ndarray
    targets: ndarray


class TripleIndex:
    """Each distinct triple has one key per side, ordered by (side, relation, anchor, answer)."""

    def __init__[Ids: (Tensor, ndarray)](
        self, triples: Ids, entity_count: int, relation_count: int
    ) -> None:
        check_key_range(entity_count, relation_count)
        self.entity_count, self.relation_count = entity_count, relation_count
        keys = np.concatenate([self.compute_keys(triples, side) for side in Side])
        self.keys = torch.from_numpy(sort_unique_keys(keys))

    @property
    def _encoding(self) -> KeyEncoding:
        return KeyEncoding(self.entity_count, self.entity_count)

    def to(self, device: torch.device) -> Self:
        moved = copy(self)
        moved.keys = self.keys.to(device)
        return moved

    def compute_query_keys[Ids: (Tensor, ndarray)](
        self, anchors: Ids, relations: Ids, side: Side | Ids
    ) -> Ids:
        """The key that each query would have with entity 0 as its answer."""
        return self._encoding.encode_prefix(relations + side * self.relation_count, anchors)

    def compute_keys[Ids: (Tensor, ndarray)](self, triples: Ids, side: Side = Side.TAIL) -> Ids:
        query_keys = self.compute_query_keys(triples[:, side.anchor_column], triples[:, 1], side)
        return query_keys + triples[:, side.answer_column]

    def contains_triples(self, triples: Tensor) -> Tensor:
        return contains_keys(self.keys, self.compute_keys(triples))

    def find_answers(self, anchors: Tensor, relations: Tensor, side: Side) -> tuple[Tensor, Tensor]:
        """The query index and the entity of every known answer, in query order."""
        query_keys = self.compute_query_keys(anchors, relations, side)
        starts, stops = torch.searchsorted(
            self.keys, torch.stack([query_keys, query_keys + self.entity_count])
        )
        query_indices, key_indices = expand_ranges(starts, stops)
        return query_indices, self.keys[key_indices] - query_keys[query_indices]

    def list_edges(self) -> EdgeList:
        """The edges ordered by (directed relation, source, target). The index must be on the CPU.

        The keys of one (side, relation) are already contiguous and sorted, so this only
        interleaves the blocks of the two sides.
        """
        keys, encoding = self.keys.numpy(), self._encoding
        directed_relations = np.arange(2 * self.relation_count)
        blocks = directed_relations % 2 * self.relation_count + directed_relations // 2
        starts = keys.searchsorted(encoding.encode_prefix(blocks, 0))
        sizes = keys.searchsorted(encoding.encode_prefix(blocks + 1, 0)) - starts
        offsets = starts - (sizes.cumsum() - sizes)
        keys = keys[np.arange(len(keys)) + offsets.repeat(sizes)]
        return EdgeList(
            directed_relations.repeat(sizes),
            encoding.decode_middle(keys),
            encoding.decode_minor(keys),
        )

    def list_slot_entities(self) -> tuple[Tensor, Tensor, Tensor]:
        """The distinct entities of each slot, where slot = side * relation_count + relation.

        Returns the CSR offsets [2R + 1] of the slots, the concatenated entities, and the number of
        triples that have each of those entities in that slot.
        """
        entity_count, relation_count = self.entity_count, self.relation_count
        queries, counts = torch.unique_consecutive(self.keys // entity_count, return_counts=True)
        # The anchor of a query fills the slot of the opposite side, so swap the two halves.
        tail_query_count = int(torch.searchsorted(queries, relation_count * entity_count))
        queries, counts = queries.roll(-tail_query_count), counts.roll(-tail_query_count)
        slots = (queries // entity_count + relation_count) % (2 * relation_count)
        starts = torch.searchsorted(slots, torch.arange(2 * relation_count + 1).to(slots))
        return starts, queries % entity_count, counts
