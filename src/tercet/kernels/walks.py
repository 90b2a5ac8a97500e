"""The Numba backend of `propagation`.

A query expands its frontier for all steps but the last, and assigns each reached entity a slot,
counted from 1. Slot 0 stands for all other entities and holds zeros. The last step is then taken in
reverse, from the endpoint. `graph` is the result of `Adjacency.arrays`, and the weights for one
group of channels are [T, K, ROW_WIDTH].
"""

from typing import Any

import numpy as np
from numpy import float32, int64, ndarray, uint32, uint64

from tercet.kernels import jit
from tercet.kernels.simd import ROW_WIDTH, fill_row, load_row, store_row, sum_lanes

# The columns of a query: three entities, the indices of two edges that its paths must not use, and
# the range of the edges to its known answers. -1 means none.
COLUMN_COUNT = 7
ANCHOR, ANSWER, EXCLUDED, MASKED_EDGE, MASKED_INVERSE, KNOWN_START, KNOWN_STOP = range(COLUMN_COUNT)
MASKED_EDGES = slice(MASKED_EDGE, MASKED_INVERSE + 1)
KNOWN_RANGE = slice(KNOWN_START, KNOWN_STOP + 1)

_ENTITY_RUNS, _RUN_EDGES, _RUN_OPERATORS, _TARGETS = range(4)  # the arrays in `graph`
_ANSWER_SUM, _OTHERS_SUM, _TOTAL_SUM = range(3)  # the fields of `PathSums`
_DENSE_RATIO = 12  # a query whose last step has over 1/12 of all edges joins a dense step


@jit.inline
def _add_row(array: ndarray, row: int, vector: Any) -> None:
    store_row(array, row, load_row(array, row) + vector)


@jit.inline
def _get_range(offsets: ndarray, index: int) -> range:
    return range(uint64(offsets[index]), uint64(offsets[index + uint32(1)]))


@jit.inline
def _is_unmasked(edge: int, masked_edges: tuple[int, int]) -> bool:
    return (int64(edge) != masked_edges[0]) & (int64(edge) != masked_edges[1])


@jit.serial
def _sum_degrees(graph: Any, entities: ndarray) -> int64:
    entity_runs, run_edges, _, _ = graph
    count = int64(0)
    for entity in entities:
        count += int64(run_edges[entity_runs[entity + 1]]) - int64(run_edges[entity_runs[entity]])
    return count


@jit.serial
def _allocate_workspace(entity_count: int, step_count: int) -> Any:
    """Each entity's slot, each slot's entity, and per step the slot count and the slots' values."""
    values = np.empty((step_count, entity_count + 2, ROW_WIDTH), float32)
    return (
        np.zeros(entity_count, uint32),
        np.empty(entity_count + 2, uint32),
        np.empty(step_count, int64),
        values,
    )


@jit.serial
def _expand_frontier(
    graph: Any, weights: ndarray, anchor: int, masked_edges: Any, workspace: Any
) -> None:
    entity_runs, run_edges, operators, targets = graph
    slots, slot_entities, slot_counts, values = workspace
    slots[anchor], slot_entities[1], slot_counts[0] = 1, anchor, 2
    values[0, 0], values[0, 1] = 0, 1
    for step in range(len(slot_counts) - 1):
        inputs, outputs = values[step], values[step + 1]
        step_weights, free_slot = weights[step], slot_counts[step]
        for slot in range(min(len(outputs), 1 + _sum_degrees(graph, slot_entities[1:free_slot]))):
            store_row(outputs, slot, fill_row(0))
        for slot in range(1, slot_counts[step]):
            value = load_row(inputs, slot)
            for run in _get_range(entity_runs, slot_entities[slot]):
                message = value * load_row(step_weights, operators[run])
                for edge in _get_range(run_edges, run):
                    if _is_unmasked(edge, masked_edges):
                        target = targets[edge]
                        # Without a branch, which would often be mispredicted.
                        is_new = slots[target] == 0
                        target_slot = slots[target] + free_slot * is_new
                        slots[target], slot_entities[uint64(free_slot)] = target_slot, target
                        free_slot += is_new
                        _add_row(outputs, target_slot, message)
        slot_counts[step + 1] = free_slot


@jit.serial
def _clear_slots(workspace: Any) -> None:
    slots, slot_entities, slot_counts, _ = workspace
    for entity in slot_entities[1 : slot_counts[-1]]:
        slots[entity] = 0


@jit.inline
def _sum_target_values(
    graph: Any, run: int, masked_edges: Any, slots: ndarray, values: ndarray
) -> Any:
    total = fill_row(0)
    for edge in _get_range(graph[_RUN_EDGES], run):
        if _is_unmasked(edge, masked_edges):
            total += load_row(values, slots[graph[_TARGETS][edge]])
    return total


@jit.inline
def _invert_operator(operator: int, step_weights: ndarray) -> Any:
    return min(int64(operator) ^ 1, len(step_weights) - 1)


@jit.inline
def _count_run_edges(run_edges: ndarray, run: int, masked_edges: Any) -> Any:
    """The number of unmasked edges in `run`, in every SIMD lane."""
    start, stop = int64(run_edges[run]), int64(run_edges[run + uint32(1)])
    masked_count = int64(start <= masked_edges[0] < stop) + int64(start <= masked_edges[1] < stop)
    return fill_row(float32(stop - start - masked_count))


@jit.serial
def _sum_outgoing_weights(graph: Any, step_weights: ndarray, entity: int, masked_edges: Any) -> Any:
    total = fill_row(0)
    for run in _get_range(graph[_ENTITY_RUNS], entity):
        total += _count_run_edges(graph[_RUN_EDGES], run, masked_edges) * load_row(
            step_weights, graph[_RUN_OPERATORS][run]
        )
    return total


@jit.serial
def _add_outgoing_gradient(
    graph: Any, gradient: ndarray, entity: int, masked_edges: Any, grad_output: Any
) -> None:
    """The backward pass of `_sum_outgoing_weights`."""
    for run in _get_range(graph[_ENTITY_RUNS], entity):
        _add_row(
            gradient,
            graph[_RUN_OPERATORS][run],
            _count_run_edges(graph[_RUN_EDGES], run, masked_edges) * grad_output,
        )


@jit.parallel
def compute_path_sums(
    graph: Any,
    weights: ndarray,
    job_weight_ids: ndarray,
    job_offsets: ndarray,
    queries: ndarray,
    thread_count: int,
    sums: ndarray,
    job_gradients: ndarray,
) -> None:
    """The forward pass if `job_gradients` is empty, and else the backward pass.

    The forward pass fills `sums` [B, groups, 3, ROW_WIDTH]. The backward pass reads their gradient
    from `sums`, and adds the gradient of each job's weights to `job_gradients`.
    """
    for thread in jit.prange(thread_count):
        _compute_thread_sums(
            graph,
            weights,
            job_weight_ids,
            job_offsets,
            queries,
            int64(thread),
            thread_count,
            sums,
            job_gradients,
        )


@jit.serial
def _compute_thread_sums(
    graph: Any,
    weights: ndarray,
    job_weight_ids: ndarray,
    job_offsets: ndarray,
    queries: ndarray,
    thread: int,
    thread_count: int,
    sums: ndarray,
    job_gradients: ndarray,
) -> None:
    entity_count, (group_count, step_count) = len(graph[_ENTITY_RUNS]) - 1, weights.shape[1:3]
    workspace, no_edges = _allocate_workspace(entity_count, step_count), (int64(-1), int64(-1))
    slots, slot_entities, slot_counts, values = workspace
    last_values, grad_values = values[-1], np.empty_like(values)
    # The queries of a job share each entity's `_sum_outgoing_weights`, and its gradient.
    outgoing = np.empty((entity_count, ROW_WIDTH), float32)
    grad_outgoing = np.empty((entity_count, ROW_WIDTH), float32)
    is_cached, cached_entities = np.zeros(entity_count, np.bool_), np.empty(entity_count, uint32)
    for task in range(thread, len(job_weight_ids) * group_count, thread_count):
        job, group = divmod(task, group_count)
        job_weights = weights[job_weight_ids[job], group]
        cached_count, is_backward = 0, len(job_gradients) > 0
        gradient = job_gradients[job, group] if is_backward else job_weights
        last_weights = job_weights[-1]
        last_gradient = gradient[-1]
        last_grad_values = grad_values[-1]
        for query_index in range(job_offsets[job], job_offsets[job + 1]):
            query, query_sums = queries[query_index], sums[query_index, group]
            anchor, answer = query[ANCHOR], query[ANSWER]
            masked_edges = query[MASKED_EDGE], query[MASKED_INVERSE]
            _expand_frontier(graph, job_weights, anchor, masked_edges, workspace)
            # In the backward pass, this is the gradient of the total.
            total = load_row(query_sums, _TOTAL_SUM) if is_backward else fill_row(0)
            for slot in range(1, slot_counts[-1]):
                entity, value = slot_entities[slot], load_row(last_values, slot)
                if entity in (anchor, answer):  # only these have masked edges
                    weight = _sum_outgoing_weights(graph, last_weights, entity, masked_edges)
                    if is_backward:
                        _add_outgoing_gradient(
                            graph, last_gradient, entity, masked_edges, value * total
                        )
                else:
                    if not is_cached[entity]:
                        store_row(
                            outgoing,
                            entity,
                            _sum_outgoing_weights(graph, last_weights, entity, no_edges),
                        )
                        store_row(grad_outgoing, entity, fill_row(0))
                        is_cached[entity], cached_entities[cached_count] = True, entity
                        cached_count += 1
                    weight = load_row(outgoing, entity)
                    if is_backward:
                        _add_row(grad_outgoing, entity, value * total)
                if is_backward:
                    store_row(last_grad_values, slot, weight * total)
                else:
                    total += value * weight
            if is_backward:
                _propagate_gradients(
                    graph, job_weights, query, workspace, query_sums, grad_values, gradient
                )
            else:
                store_row(query_sums, _TOTAL_SUM, total)
                _sum_endpoint_paths(graph, last_weights, query, slots, last_values, query_sums)
            _clear_slots(workspace)
        for entity in cached_entities[:cached_count]:
            is_cached[entity] = False
            if is_backward:
                _add_outgoing_gradient(
                    graph, last_gradient, entity, no_edges, load_row(grad_outgoing, entity)
                )


@jit.inline
def _get_endpoint(targets: ndarray, query: ndarray, edge: int) -> tuple[Any, int]:
    """The entity for an `edge` of the known range, or -1 to skip it, and the index of its sum.

    The two indices before the range stand for the answer and for the excluded entity.
    """
    if edge == query[KNOWN_START] - 2:
        return query[ANSWER], _ANSWER_SUM
    endpoint = query[EXCLUDED] if edge < query[KNOWN_START] else int64(targets[edge])
    return -1 if endpoint == query[ANSWER] else endpoint, _OTHERS_SUM


@jit.serial
def _sum_endpoint_paths(
    graph: Any,
    step_weights: ndarray,
    query: ndarray,
    slots: ndarray,
    values: ndarray,
    sums: ndarray,
) -> None:
    entity_runs, _, operators, targets = graph
    masked_edges = query[MASKED_EDGE], query[MASKED_INVERSE]
    sums[:_TOTAL_SUM] = 0
    for edge in range(query[KNOWN_START] - 2, query[KNOWN_STOP]):
        endpoint, sum_index = _get_endpoint(targets, query, edge)
        if endpoint >= 0:
            total = fill_row(0)
            for run in _get_range(entity_runs, endpoint):
                weight = load_row(step_weights, _invert_operator(operators[run], step_weights))
                total += _sum_target_values(graph, run, masked_edges, slots, values) * weight
            _add_row(sums, sum_index, total)


@jit.serial
def _propagate_gradients(
    graph: Any,
    weights: ndarray,
    query: ndarray,
    workspace: Any,
    grad_sums: ndarray,
    grad_values: ndarray,
    grad_weights: ndarray,
) -> None:
    """The backward pass of `_sum_endpoint_paths` and `_expand_frontier`."""
    entity_runs, run_edges, operators, targets = graph
    slots, slot_entities, slot_counts, values = workspace
    masked_edges = query[MASKED_EDGE], query[MASKED_INVERSE]
    step_weights, inputs = weights[-1], values[-1]
    grad_frontier, grad_step = grad_values[-1], grad_weights[-1]
    grad_frontier[0] = 0
    for known_edge in range(query[KNOWN_START] - 2, query[KNOWN_STOP]):
        endpoint, sum_index = _get_endpoint(targets, query, known_edge)
        if endpoint >= 0:
            grad_sum = load_row(grad_sums, sum_index)
            for run in _get_range(entity_runs, endpoint):
                operator, total = _invert_operator(operators[run], step_weights), fill_row(0)
                message = grad_sum * load_row(step_weights, operator)
                for edge in _get_range(run_edges, run):
                    if _is_unmasked(edge, masked_edges):
                        slot = slots[targets[edge]]
                        total += load_row(inputs, slot)
                        _add_row(grad_frontier, slot, message)
                _add_row(grad_step, operator, total * grad_sum)
    for step in range(len(slot_counts) - 2, -1, -1):
        step_weights, inputs = weights[step], values[step]
        grad_frontier, grad_step = grad_values[step + 1], grad_weights[step]
        grad_inputs = grad_values[step]
        for slot in range(1, slot_counts[step]):
            value, grad_value = load_row(inputs, slot), fill_row(0)
            for run in _get_range(entity_runs, slot_entities[slot]):
                total = _sum_target_values(graph, run, masked_edges, slots, grad_frontier)
                grad_value += total * load_row(step_weights, operators[run])
                _add_row(grad_step, operators[run], total * value)
            store_row(grad_inputs, slot, grad_value)


@jit.parallel
def add_path_scores(
    graph: Any,
    weights: ndarray,
    weight_ids: ndarray,
    anchors: ndarray,
    channel_weights: ndarray,
    scores: ndarray,
    rows: ndarray,
    thread_count: int,
) -> None:
    for thread in jit.prange(thread_count):
        _add_thread_scores(
            graph,
            weights,
            weight_ids,
            anchors,
            channel_weights,
            scores,
            rows,
            int64(thread),
            thread_count,
        )


@jit.serial
def _add_thread_scores(
    graph: Any,
    weights: ndarray,
    weight_ids: ndarray,
    anchors: ndarray,
    channel_weights: ndarray,
    scores: ndarray,
    rows: ndarray,
    thread: int,
    thread_count: int,
) -> None:
    entity_runs, run_edges, operators, targets = graph
    entity_count = len(entity_runs) - 1
    group_count, step_count, operator_count = weights.shape[1:4]
    workspace, no_edges = _allocate_workspace(entity_count, step_count), (int64(-1), int64(-1))
    _, slot_entities, slot_counts, values = workspace
    # The queries that are queued for a dense step, in which each of them is a SIMD lane.
    queued_rows, queue_size, last_values = np.empty(ROW_WIDTH, int64), 0, values[-1]
    dense_values = np.empty((0, ROW_WIDTH), float32)
    dense_weights = np.zeros((operator_count * ROW_WIDTH, ROW_WIDTH), float32)
    for query in range(thread, len(anchors), thread_count):
        for group in range(group_count):
            query_weights, row_scores = weights[weight_ids[query], group], scores[rows[query]]
            _expand_frontier(graph, query_weights, anchors[query], no_edges, workspace)
            last_weights, mixture = query_weights[-1], load_row(channel_weights[query], group)
            if _DENSE_RATIO * _sum_degrees(graph, slot_entities[1 : slot_counts[-1]]) < len(
                targets
            ):
                for slot in range(1, slot_counts[-1]):
                    value = load_row(last_values, slot) * mixture
                    for run in _get_range(entity_runs, slot_entities[slot]):
                        message = sum_lanes(value * load_row(last_weights, operators[run]))
                        for edge in _get_range(run_edges, run):
                            row_scores[targets[edge]] += message
            else:
                if not len(dense_values):
                    dense_values = np.zeros((entity_count * ROW_WIDTH, ROW_WIDTH), float32)
                for slot in range(1, slot_counts[-1]):
                    for channel in range(ROW_WIDTH):
                        scaled = last_values[slot, channel] * channel_weights[query, group, channel]
                        dense_values[slot_entities[slot] * ROW_WIDTH + channel, queue_size] = scaled
                dense_weights[:, queue_size] = last_weights.ravel()
                queued_rows[queue_size] = rows[query]
                queue_size = (queue_size + 1) % ROW_WIDTH
                if not queue_size:
                    _run_dense_step(graph, dense_values, dense_weights, queued_rows, scores)
            _clear_slots(workspace)
    if queue_size:
        _run_dense_step(graph, dense_values, dense_weights, queued_rows[:queue_size], scores)


@jit.serial
def _run_dense_step(
    graph: Any, values: ndarray, weights: ndarray, rows: ndarray, scores: ndarray
) -> None:
    """One step over all edges. `values` [E * ROW_WIDTH, queries] is cleared."""
    entity_runs, run_edges, operators, targets = graph
    totals = np.zeros((len(entity_runs) - 1, ROW_WIDTH), float32)
    for entity in range(len(totals)):
        for run in _get_range(entity_runs, entity):
            message, offset = fill_row(0), operators[run] * ROW_WIDTH
            for i in range(ROW_WIDTH):
                message += load_row(values, entity * ROW_WIDTH + i) * load_row(weights, offset + i)
            for edge in _get_range(run_edges, run):
                _add_row(totals, targets[edge], message)
        for i in range(ROW_WIDTH):
            store_row(values, entity * ROW_WIDTH + i, fill_row(0))
    for i in range(len(rows)):
        row_scores = scores[rows[i]]
        for entity in range(len(row_scores)):
            row_scores[entity] += totals[entity, i]
