"""Array operations that the feature groups share."""

import numpy as np
import torch
from numpy import float32, ndarray

from tercet.kernels.keys import expand_ranges
from tercet.rules.adjacency import AdjacencyIndex


def compute_log(values: ndarray, epsilon: float = 1e-4) -> ndarray:
    return np.log(values + float32(epsilon), dtype=float32)


def compute_logit(probabilities: ndarray) -> ndarray:
    return compute_log(probabilities) - compute_log(1 - probabilities, 1e-3)


def compute_log_ranks(values: ndarray, is_present: ndarray) -> ndarray:
    """Return the log of the descending rank of `values` [Q, K] among each row's present values."""
    return np.log1p(((values[:, None] > values[..., None]) & is_present[:, None]).sum(2))


def enumerate_segments(segment_ids: ndarray) -> ndarray:
    """Return each element's index within its run of equal `segment_ids`, which are sorted."""
    return np.arange(len(segment_ids)) - segment_ids.searchsorted(segment_ids)


def list_answers(
    edges: AdjacencyIndex, directed_relation: int, anchors: ndarray
) -> tuple[ndarray, ndarray]:
    """Return every answer in `edges` as (indices into `anchors`, entities), sorted by index."""
    ranges = edges.get_neighbor_ranges(np.full(len(anchors), directed_relation), anchors)
    query_indices, edge_indices = expand_ranges(*map(torch.from_numpy, ranges))
    return query_indices.numpy(), edges.targets[edge_indices.numpy()]
