"""Aligns `Graph.train_weights` with other triples."""

import torch
from torch import Tensor

from tercet.graph.graph import Graph


def look_up_weights(graph: Graph, triples: Tensor) -> Tensor | None:
    """The weights [n] of `triples` [n, 3], or None if `graph` has no weights.

    A triple that is not a training fact has weight 1, and a repeated fact has its maximum weight.
    """
    if graph.train_weights is None:
        return None
    heads, relations, tails = torch.cat([graph.train, triples]).T
    keys = (heads * len(graph.relations) + relations) * len(graph.entities) + tails
    distinct_keys, key_indices = keys.unique(return_inverse=True)
    train_indices, query_indices = key_indices.tensor_split([len(graph.train)])
    weights = graph.train_weights.new_ones(len(distinct_keys))
    weights.scatter_reduce_(0, train_indices, graph.train_weights, "amax", include_self=False)
    return weights[query_indices]
