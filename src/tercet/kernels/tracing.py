"""The operator sequences with the highest weight, overall or along paths between two entities.

Both searches extend prefixes step by step, and score a prefix by the exact summed weight of all its
continuations. See `propagation` for the shapes.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from tercet.kernels import frontier
from tercet.kernels.adjacency import Adjacency
from tercet.kernels.keys import expand_ranges

_MEMORY_MB = 64


class WeightedPaths(NamedTuple):
    rows: Tensor  # [n]: the index of the query
    operators: Tensor  # [n, T]
    weights: Tensor  # [n]
    entities: Tensor  # [n, T + 1]


def find_top_sequences(
    weights: Tensor, channel_weights: Tensor, beam_width: int
) -> tuple[Tensor, Tensor]:
    """A beam search for operator sequences [Q, n, T] and their weights [Q, n].

    `weights` [Q, T, K, L] sum to 1 over K, and `channel_weights` [Q, L] mix the channels.
    """
    rows = torch.arange(len(weights), device=weights.device)[:, None]
    prefix_weights, sequences = channel_weights[:, None], rows.new_zeros(len(weights), 1, 0)
    operator_count = weights.shape[2]
    for step_weights in weights.unbind(1):
        scores = (prefix_weights @ step_weights.mT).flatten(1)
        top_indices = scores.topk(min(beam_width, scores.shape[1])).indices
        parents, operators = top_indices // operator_count, top_indices % operator_count
        prefix_weights = prefix_weights[rows, parents] * step_weights[rows, operators]
        sequences = torch.cat([sequences[rows, parents], operators[..., None]], dim=2)
    return sequences, prefix_weights.sum(2)


def find_supporting_paths(
    graph: Adjacency,
    weights: Tensor,
    weight_ids: Tensor,
    channel_weights: Tensor,
    edges: Tensor,
    min_weight: float,
) -> WeightedPaths:
    """The paths from source to target of each of `edges` [B, 3], without that edge or its inverse.

    Paths below `min_weight` are sampled systematically, and each sample gets that weight.
    """
    chunk_paths = []
    for chunk in frontier.split_queries(graph, weights, edges[:, ::2], _MEMORY_MB):
        queries = weight_ids[chunk], channel_weights[chunk], edges[chunk]
        paths = _trace_paths(graph, weights, *queries, min_weight)
        chunk_paths.append(paths._replace(rows=paths.rows + chunk.start))
    return WeightedPaths(*map(torch.cat, zip(*chunk_paths, strict=True)))


def _trace_paths(
    graph: Adjacency,
    weights: Tensor,
    weight_ids: Tensor,
    channel_weights: Tensor,
    edges: Tensor,
    min_weight: float,
) -> WeightedPaths:
    masked_edges = graph.find_edge_pairs(*edges.unbind(1))
    inverse_operators = graph.invert_operators(
        torch.arange(graph.operator_count, device=edges.device)
    )
    reverse_weights = weights[:, 1:].flip(1)[:, :, inverse_operators]
    # For each number of remaining steps, the weight of the paths from each entity to the target.
    suffixes = frontier.expand_frontiers(
        graph, reverse_weights, weight_ids, edges[:, 2], masked_edges
    )
    rows = torch.arange(len(edges), device=edges.device)
    prefix_weights, sequences, entities = channel_weights, edges[:, :0], edges[:, :1]
    for step_weights, suffix in zip(weights.unbind(1), reversed(suffixes), strict=True):
        # Expand each unique pair of a row and a prefix's last entity once.
        end_keys, end_indices = (rows * graph.entity_count + entities[:, -1]).unique(
            return_inverse=True
        )
        end_rows = end_keys // graph.entity_count
        sources, operators, targets = graph.list_edges(
            end_keys % graph.entity_count, masked_edges[end_rows]
        )
        suffix_indices = suffix.find_pairs(graph, end_rows[sources], targets)
        # Extend each prefix by the edges from which the target is reachable.
        useful_edges = (suffix_indices >= 0).nonzero().squeeze(1)
        starts = torch.searchsorted(sources[useful_edges], end_indices)
        stops = torch.searchsorted(sources[useful_edges], end_indices + 1)
        parents, useful_indices = expand_ranges(starts, stops)
        rows, edge_indices = rows[parents], useful_edges[useful_indices]
        prefix_weights = (
            prefix_weights[parents] * step_weights[weight_ids[rows], operators[edge_indices]]
        )
        totals = (prefix_weights * suffix.values[suffix_indices[edge_indices]]).sum(1)

        is_sampled = _sample_systematically(rows, totals / min_weight)
        rows, parents = rows[is_sampled], parents[is_sampled]
        edge_indices, totals = edge_indices[is_sampled], totals[is_sampled]
        prefix_weights = prefix_weights[is_sampled] * (min_weight / totals).clamp_min(1)[:, None]
        sequences = torch.cat([sequences[parents], operators[edge_indices, None]], dim=1)
        entities = torch.cat([entities[parents], targets[edge_indices, None]], dim=1)
    return WeightedPaths(rows, sequences, prefix_weights.sum(1), entities)


def _sample_systematically(rows: Tensor, weights: Tensor) -> Tensor:
    """A mask of the `weights` of at least 1, and of one item per unit of each row's other weights.

    `rows` ascend.
    """
    small_weights = weights.where(weights < 1, 0).double()
    sums = nn.functional.pad(small_weights.cumsum(0), (1, 0))
    row_offsets = sums[torch.searchsorted(rows, rows)]
    crosses_unit = (sums[1:] - row_offsets).round() > (sums[:-1] - row_offsets).round()
    return (weights >= 1) | (small_weights > 0) & crosses_unit
