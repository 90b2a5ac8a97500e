"""Result lists of a search engine, as triples (query, user, document) with ranks and clicks."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, override

import numpy as np
import torch
from torch import Tensor

from tercet.graph.graph import Graph

# Queries and documents are both entities, and may have the same name.
QUERY_PREFIX, DOCUMENT_PREFIX = "query:", "document:"
_RANK_DECAY = 0.8  # the factor per rank on a result's weight in its query's vector


@dataclass
class ResultLists:
    """One row per displayed result. The field order is part of a graph's hashes."""

    triples: Tensor  # [n, 3]: ids of query, user and document
    list_ids: Tensor  # [n], ascending from 0
    ranks: Tensor  # [n], by the search engine, from 1
    clicked: Tensor  # [n], boolean

    def __len__(self) -> int:
        """Return the number of lists."""
        return int(self.list_ids[-1]) + 1 if len(self.list_ids) else 0

    def fill_missing_query_vectors(self, entity_vectors: Tensor) -> None:
        """Set each all-zero query row of `entity_vectors` [E, width], in place.

        The new row is the rank-weighted mean of the documents in the query's first list.
        """
        query_ids, _, document_ids = self.triples.unbind(1)
        list_means = self._compute_weighted_means(entity_vectors[document_ids])
        queries, first_rows = map(torch.from_numpy, np.unique(query_ids.numpy(), return_index=True))
        is_missing = ~entity_vectors[queries].any(1)
        entity_vectors[queries[is_missing]] = list_means[self.list_ids[first_rows[is_missing]]]

    def _compute_weighted_means(self, vectors: Tensor) -> Tensor:
        """Return each list's mean [lists, width] of the nonzero `vectors` [n, width]."""
        weights = (_RANK_DECAY ** (self.ranks.double() - 1) * vectors.any(1)).float().unsqueeze(1)
        vector_sums = torch.zeros(len(self), vectors.shape[1])
        vector_sums.index_add_(0, self.list_ids, weights * vectors)
        weight_sums = torch.zeros(len(self), 1).index_add_(0, self.list_ids, weights)
        return vector_sums / weight_sums.clamp_min(1e-30)


@dataclass
class ClickFeatures:
    """The vectors of a click log, from files or from its text. A missing vector is all zeros."""

    entity_vectors: Tensor  # [E, width]
    user_vectors: Tensor  # [R, width]
    words: list[str]  # the topic model's vocabulary; empty if there is no topic model
    topics: Tensor  # [width, words]


@dataclass(eq=False)
class ClickGraph(Graph):
    """A click log. A click is a fact (query, user, document), and a skipped result a negative."""

    is_event_log: ClassVar[bool] = True

    lists: dict[str, ResultLists] = field(default_factory=dict)  # by split
    features: ClickFeatures | None = None

    @cached_property
    @override
    def hashes(self) -> dict[str, str]:
        hashes = super().hashes
        if self.features:
            vectors = torch.cat([self.features.entity_vectors, self.features.user_vectors])
            # Rounded, as topic mixtures differ in their last digits between machines.
            hashes["vectors"] = hashlib.sha256(vectors.round(decimals=3).numpy().data).hexdigest()
        return hashes

    @override
    def _list_hashed_tensors(self, split: str) -> list[Tensor]:
        list_tensors = vars(self.lists[split]).values() if split in self.lists else ()
        return [*super()._list_hashed_tensors(split), *list_tensors]
