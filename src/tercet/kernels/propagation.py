"""Weighted sums over the paths that start at an anchor entity.

The weight of a path of T steps is the product of `weights[step, operator, channel]` over its edges.
The L channels are independent weightings of K operators. `weights` is [Q, T, K, L], and each query
selects one of the Q weight sets by its entry in `weight_ids` [B].
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from tercet.kernels import frontier, jit, walks
from tercet.kernels.adjacency import Adjacency
from tercet.kernels.simd import ROW_WIDTH

_MAX_QUERIES_PER_JOB = 32  # all queries of a job have the same weight set


class PathSums(NamedTuple):
    """Sums [B, L] of path weights, by the entity at which the paths end."""

    answer: Tensor
    others: Tensor  # the excluded entity and the other known answers, which are not negatives
    total: Tensor


def compute_path_sums(
    graph: Adjacency,
    weights: Tensor,
    weight_ids: Tensor,
    anchors: Tensor,
    query_edges: tuple[Tensor, Tensor] | None = None,
    with_known: bool = False,
    excluded_entities: Tensor | None = None,
    memory_mb: float = 256,
) -> PathSums:
    """Differentiable in `weights`, and fastest if equal `weight_ids` are adjacent.

    `query_edges` has the operators [B] and answers [B]. No path of a query uses that edge or its
    inverse. `PathSums.others` covers `excluded_entities` [B] (-1 for none), and with `with_known`
    also each query's other answers in `graph`.
    """
    queries = anchors.new_full((len(anchors), walks.COLUMN_COUNT), -1)
    queries[:, walks.ANCHOR] = anchors
    if excluded_entities is not None:
        queries[:, walks.EXCLUDED] = excluded_entities
    if query_edges:
        operators, answers = query_edges
        queries[:, walks.ANSWER] = answers
        queries[:, walks.MASKED_EDGES] = graph.find_edge_pairs(anchors, operators, answers)
        if with_known:
            queries[:, walks.KNOWN_RANGE] = graph.find_run_ranges(anchors, operators)
    if jit.supports_tensor(weights):
        return PathSums(*_NumbaPathSums.apply(weights, graph, weight_ids, queries).unbind(1))
    endpoints = queries[:, : (walks.ANSWER if query_edges else walks.ANCHOR) + 1]
    chunk_sums = [
        checkpoint(
            frontier.compute_path_sums,
            graph,
            weights,
            weight_ids[chunk],
            queries[chunk],
            use_reentrant=False,
        )
        for chunk in frontier.split_queries(graph, weights, endpoints, memory_mb)
    ]
    return PathSums(*torch.cat(chunk_sums).unbind(1))


@torch.no_grad()
def add_path_scores(
    graph: Adjacency,
    weights: Tensor,
    weight_ids: Tensor,
    anchors: Tensor,
    channel_weights: Tensor,
    scores: Tensor,
    rows: Tensor,
    memory_mb: float = 256,
) -> None:
    """Add each query's path sum for every entity to its row of `scores`; `rows` [B] are unique.

    Channels are mixed by `channel_weights` [B, L]. `scores` may omit the last entities, if they are
    in no fact and are not anchors.
    """
    if jit.supports_tensor(weights):
        inputs = _pack_channels(weights), weight_ids, anchors, _pack_channels(channel_weights)
        thread_count = torch.get_num_threads()
        jit.call_kernel(
            walks.add_path_scores, graph.get_numpy_arrays(), *inputs, scores, rows, thread_count
        )
        return
    for chunk in frontier.split_queries(graph, weights, anchors[:, None], memory_mb):
        queries = weight_ids[chunk], anchors[chunk], channel_weights[chunk]
        frontier.add_path_scores(graph, weights, *queries, scores, rows[chunk])


def _pack_channels(tensor: Tensor) -> Tensor:
    """[n, ..., L] -> [n, groups, ..., ROW_WIDTH], padded with zeros."""
    padded = nn.functional.pad(tensor, (0, -tensor.shape[-1] % ROW_WIDTH))
    return padded.unflatten(-1, (-1, ROW_WIDTH)).movedim(-2, 1).contiguous()


def _unpack_channels(tensor: Tensor, channel_count: int) -> Tensor:
    return tensor.movedim(1, -2).flatten(-2)[..., :channel_count]


class _NumbaPathSums(torch.autograd.Function):
    """The backward pass repeats the traversal, so that no path is stored."""

    @staticmethod
    def forward(
        ctx: Any, weights: Tensor, graph: Adjacency, weight_ids: Tensor, queries: Tensor
    ) -> Tensor:
        run_lengths = weight_ids.unique_consecutive(return_counts=True)[1]
        run_starts = (run_lengths.cumsum(0) - run_lengths).repeat_interleave(run_lengths)
        indices_in_run = torch.arange(len(queries)) - run_starts
        job_starts = (indices_in_run % _MAX_QUERIES_PER_JOB == 0).nonzero().squeeze(1)
        job_offsets = nn.functional.pad(job_starts, (0, 1), value=len(queries))
        ctx.job_weight_ids = weight_ids[job_starts]
        ctx.packed_weights = packed = _pack_channels(weights)
        ctx.arguments = graph.get_numpy_arrays(), packed, ctx.job_weight_ids, job_offsets, queries
        ctx.thread_count = torch.get_num_threads()
        sums = packed.new_empty(len(queries), packed.shape[1], len(PathSums._fields), ROW_WIDTH)
        no_gradients = packed[:0]
        jit.call_kernel(
            walks.compute_path_sums, *ctx.arguments, ctx.thread_count, sums, no_gradients
        )
        return _unpack_channels(sums, weights.shape[-1])

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        packed, grad_sums = ctx.packed_weights, _pack_channels(grad_output)
        job_gradients = packed.new_zeros(len(ctx.job_weight_ids), *packed.shape[1:])
        jit.call_kernel(
            walks.compute_path_sums, *ctx.arguments, ctx.thread_count, grad_sums, job_gradients
        )
        gradient = torch.zeros_like(packed).index_add_(0, ctx.job_weight_ids, job_gradients)
        return _unpack_channels(gradient, grad_output.shape[-1]), None, None, None
