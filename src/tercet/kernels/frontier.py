"""The PyTorch backend of `propagation`, which stores each query's reached entities sparsely."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tercet.kernels.adjacency import Adjacency, find_key_indices
from tercet.kernels.keys import expand_ranges
from tercet.kernels.walks import ANCHOR, ANSWER, EXCLUDED, KNOWN_START, KNOWN_STOP, MASKED_EDGES


class Frontier(NamedTuple):
    """Sorted pairs of a query's row and an entity that the query has reached."""

    rows: Tensor
    entities: Tensor
    values: Tensor  # [n, L]: the summed weight of the paths from the anchor to the entity

    def find_pairs(self, graph: Adjacency, rows: Tensor, entities: Tensor) -> Tensor:
        """The index of each pair, or -1."""
        return find_key_indices(
            self.rows * graph.entity_count + self.entities, rows * graph.entity_count + entities
        )


def split_queries(
    graph: Adjacency, weights: Tensor, endpoints: Tensor, memory_mb: float
) -> Iterator[slice]:
    """Slices of queries that fit `memory_mb`, by the number of paths from `endpoints` [B, any]."""
    _, step_count, _, channel_count = weights.shape
    sources = graph.keys // (graph.operator_count * graph.entity_count)
    path_counts = torch.ones(graph.entity_count, device=endpoints.device)
    entity_bytes = torch.zeros_like(path_counts, dtype=torch.float64)
    for step in range(max(step_count, 2)):
        path_counts = torch.zeros_like(path_counts).index_add_(
            0, sources, path_counts[graph.targets]
        )
        path_counts.clamp_max_(len(sources))
        is_stored = step < max(step_count - 1, 2)
        bytes_per_path = 24 * channel_count + 96 if is_stored else 4 * channel_count + 48
        entity_bytes += path_counts * bytes_per_path
    query_bytes = entity_bytes[endpoints].amax(1)
    chunk_ids = (query_bytes.cumsum(0) - query_bytes) // (memory_mb * 2**20)
    start = 0
    for size in chunk_ids.unique_consecutive(return_counts=True)[1].tolist():
        yield slice(start, start + size)
        start += size


def _gather_weights(step_weights: Tensor, weight_ids: Tensor, operators: Tensor) -> Tensor:
    """The weights [n, L] of n edges, from one step's `step_weights` [Q, K, L]."""
    indices = weight_ids * step_weights.shape[1] + operators
    return step_weights.flatten(0, 1).index_select(0, indices)


def expand_frontiers(
    graph: Adjacency, weights: Tensor, weight_ids: Tensor, anchors: Tensor, masked_edges: Tensor
) -> list[Frontier]:
    """The frontier before the first step and after each step, without `masked_edges` [B, 2]."""
    rows = torch.arange(len(anchors), device=anchors.device)
    key_count = len(anchors) * graph.entity_count
    frontiers = [Frontier(rows, anchors, weights.new_ones(len(anchors), weights.shape[3]))]
    for step_weights in weights.unbind(1):
        rows, entities, values = frontiers[-1]
        source_indices, operators, targets = graph.list_edges(entities, masked_edges[rows])
        rows = rows[source_indices]
        keys = rows * graph.entity_count + targets
        if len(keys) < key_count:
            unique_keys, indices = keys.unique(return_inverse=True)
        else:  # a dense table of all keys is cheaper than sorting
            table = keys.new_zeros(key_count).index_fill_(0, keys, 1)
            unique_keys, indices = table.nonzero().squeeze(1), table.cumsum(0)[keys] - 1
        messages = values.index_select(0, source_indices) * _gather_weights(
            step_weights, weight_ids[rows], operators
        )
        values = values.new_zeros(len(unique_keys), values.shape[1]).index_add_(
            0, indices, messages
        )
        frontiers.append(
            Frontier(unique_keys // graph.entity_count, unique_keys % graph.entity_count, values)
        )
    return frontiers


def compute_path_sums(
    graph: Adjacency, weights: Tensor, weight_ids: Tensor, queries: Tensor
) -> Tensor:
    """[B, 3, L], in the order of the fields of `PathSums`. `walks` names the query columns."""
    masked_edges, last_weights = queries[:, MASKED_EDGES], weights[:, -1]
    query_count, channel_count = len(queries), weights.shape[3]
    frontier = expand_frontiers(
        graph, weights[:, :-1], weight_ids, queries[:, ANCHOR], masked_edges
    )[-1]
    outgoing = frontier.values * _sum_outgoing_weights(
        graph,
        last_weights,
        weight_ids[frontier.rows],
        frontier.entities,
        masked_edges[frontier.rows],
    )
    totals = outgoing.new_zeros(query_count, channel_count).index_add_(0, frontier.rows, outgoing)

    # The last step is taken in reverse, from each endpoint.
    rows, endpoints, sum_indices = _list_endpoints(graph, queries)
    endpoint_indices, operators, targets = graph.list_edges(endpoints, masked_edges[rows])
    frontier_indices = frontier.find_pairs(graph, rows[endpoint_indices], targets)
    matches = (frontier_indices >= 0).nonzero().squeeze(1)
    endpoint_indices = endpoint_indices[matches]
    edge_weights = _gather_weights(
        last_weights, weight_ids[rows[endpoint_indices]], graph.invert_operators(operators[matches])
    )
    messages = frontier.values.index_select(0, frontier_indices[matches]) * edge_weights
    sums = messages.new_zeros(2 * query_count, channel_count)
    sums.index_add_(0, sum_indices[endpoint_indices], messages)
    return torch.cat([sums.unflatten(0, (-1, 2)), totals[:, None]], dim=1)


def _list_endpoints(graph: Adjacency, queries: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The row, entity and sum index of every answer, excluded entity and other known answer.

    The sum index is 2 * row for an answer, and 2 * row + 1 for the others.
    """
    known_rows, known_edges = expand_ranges(queries[:, KNOWN_START], queries[:, KNOWN_STOP])
    query_rows = torch.arange(len(queries), device=queries.device)
    rows = torch.cat([query_rows, query_rows, known_rows])
    entities = torch.cat([queries[:, ANSWER], queries[:, EXCLUDED], graph.targets[known_edges]])
    is_other = torch.arange(len(entities), device=entities.device) >= len(queries)
    is_valid = (entities >= 0) & ~(is_other & (entities == queries[rows, ANSWER]))
    return rows[is_valid], entities[is_valid], (2 * rows + is_other)[is_valid]


def _sum_outgoing_weights(
    graph: Adjacency,
    step_weights: Tensor,
    weight_ids: Tensor,
    entities: Tensor,
    masked_edges: Tensor,
) -> Tensor:
    """[n, L]: the summed weight of each entity's edges, from the lengths of its runs."""
    entity_indices, runs = graph.list_runs(entities)
    starts, stops = graph.run_edges[runs], graph.run_edges[runs + 1]
    masked_edges = masked_edges[entity_indices]
    masked_counts = ((starts[:, None] <= masked_edges) & (masked_edges < stops[:, None])).sum(1)
    return nn.functional.embedding_bag(
        weight_ids[entity_indices] * graph.operator_count + graph.run_operators[runs],
        step_weights.flatten(0, 1).contiguous(),
        torch.searchsorted(entity_indices, torch.arange(len(entities), device=entities.device)),
        mode="sum",
        per_sample_weights=(stops - starts - masked_counts).to(step_weights.dtype),
    )


def add_path_scores(
    graph: Adjacency,
    weights: Tensor,
    weight_ids: Tensor,
    anchors: Tensor,
    channel_weights: Tensor,
    scores: Tensor,
    rows: Tensor,
) -> None:
    no_edges = anchors.new_full((len(anchors), 2), -1)
    frontier = expand_frontiers(graph, weights[:, :-1], weight_ids, anchors, no_edges)[-1]
    frontier_indices, runs = graph.list_runs(frontier.entities)
    query_indices = frontier.rows[frontier_indices]
    messages = _gather_weights(weights[:, -1], weight_ids[query_indices], graph.run_operators[runs])
    messages = messages.mul_(
        (frontier.values * channel_weights[frontier.rows])[frontier_indices]
    ).sum(1)
    run_indices, edges = expand_ranges(
        graph.run_edges[runs].long(), graph.run_edges[runs + 1].long()
    )
    flat_indices = (rows[query_indices] * scores.shape[1])[run_indices] + graph.targets[edges]
    scores.view(-1).index_add_(0, flat_indices, messages[run_indices])
