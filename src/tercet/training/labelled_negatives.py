"""Using the training rows that the user labelled false as negatives."""

import numpy as np
import torch
from numpy import ndarray
from numpy.random import Generator
from torch import Tensor

from tercet.graph.graph import Graph
from tercet.graph.index import TripleIndex


class LabelledNegatives:
    """The `train_false_triples` of a graph whose entities both occur in the training split."""

    def __init__(self, graph: Graph) -> None:
        triples = graph.train_false_triples
        triples = triples[triples[:, ::2].amax(dim=1) < graph.count_entities_up_to_split("train")]
        self.index = TripleIndex(triples, len(graph.entities), len(graph.relations))

    def contains_triples(self, triples: Tensor) -> Tensor:
        """Mask [n] of the `triples` [n, 3] that are labelled false."""
        return torch.isin(self.index.compute_keys(triples), self.index.keys)

    def remove_keys(self, sorted_keys: Tensor) -> Tensor:
        """The `sorted_keys` of a TripleIndex, without those of the false triples."""
        return sorted_keys[~torch.isin(sorted_keys, self.index.keys)]

    def insert_negatives(
        self, pools: ndarray, pool_sizes: ndarray, query_keys: ndarray, generator: Generator
    ) -> None:
        """Write one false answer of each fact's query into the fact's pool, if there is any.

        `pools` [P, N] are ascending entity ids, and stay so. Pool p serves the next `pool_sizes[p]`
        facts, whose `query_keys` [B] are from `TripleIndex.compute_query_keys`. Only every
        second entry of a pool may be replaced, so that a query also gets other negatives.
        """
        keys, negative_count = self.index.keys.numpy(), pools.shape[1]
        starts, stops = keys.searchsorted([query_keys, query_keys + self.index.entity_count])
        (fact_indices,) = np.nonzero(starts < stops)
        key_indices = generator.integers(starts[fact_indices], stops[fact_indices])
        false_answers = keys[key_indices] - query_keys[fact_indices]
        rows = np.repeat(np.arange(len(pools)), pool_sizes)[fact_indices]
        parities = generator.integers(2, size=len(pools))
        columns = 2 * generator.integers((negative_count + 1) // 2, size=len(rows)) + parities[rows]
        in_range = columns < negative_count
        pools[rows[in_range], columns[in_range]] = false_answers[in_range]
        pools.sort()
