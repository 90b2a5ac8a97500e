"""Entities with few training facts, as Zhang et al. (2019) define them."""

import torch
from torch import Tensor

from tercet.graph.graph import Graph


def find_sparse_entities(
    graph: Graph, threshold: float | None, last_split: str = "train"
) -> Tensor:
    """Mask [E] of the entities with 1 - (f - min f) / (max f - min f) > `threshold`.

    f is an entity's training degree. Its extremes are taken over the splits up to `last_split`.
    """
    degrees = graph.train[:, ::2].flatten().bincount(minlength=len(graph.entities)).double()
    if threshold is None:
        return torch.ones(len(degrees), dtype=torch.bool)
    minimum, maximum = degrees[: graph.count_entities_up_to_split(last_split)].aminmax()
    return 1 - (degrees - minimum) / (maximum - minimum).clamp_min(1) > threshold


def add_sparse_subset(graph: Graph, threshold: float) -> Graph:
    """Add the test part `test-sparse`: the test facts that have a sparse entity."""
    test_graph = graph.test_graph
    is_sparse = find_sparse_entities(test_graph, threshold, "test")[test_graph.test[:, ::2]].any(1)
    test_graph.test_parts["test-sparse"] = test_graph.test[is_sparse]
    graph.notes.append(
        f"{is_sparse.sum():,} of {len(is_sparse):,} test facts have a sparse entity."
    )
    return graph
