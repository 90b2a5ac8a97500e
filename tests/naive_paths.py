"""Reference implementations of Neural LP and DRUM, as their authors compute them.

They use a model's weights. The network runs once per example, and every step multiplies a dense
batch by every operator.
"""

from math import prod
from typing import NamedTuple

import torch


def build_operator_matrices(facts, entity_count, relation_count):
    """Return, for each directed relation, the sparse matrix that maps sources to targets."""
    matrices, shape = [], (entity_count, entity_count)
    for relation in range(relation_count):
        pairs = facts[facts[:, 1] == relation][:, ::2].unique(dim=0).T
        for indices in (pairs.flip(0), pairs):
            ones = torch.ones(pairs.shape[1])
            matrices.append(torch.sparse_coo_tensor(indices, ones, shape, check_invariants=True))
    return [matrix.coalesce() for matrix in matrices]


def _propagate_state(model, matrices, state, attention, identity_weight=0):
    """Apply one step to `state` [E, B], with `attention` [B, K] over the `matrices`."""
    next_state = state * identity_weight
    for operator, matrix in enumerate(matrices):
        next_state = next_state + torch.sparse.mm(matrix, state) * attention[:, operator]
    totals = next_state.sum(0)  # dividing zero by the authors' 1e-20 would overflow the gradient
    return next_state / totals.where(totals > 0, 1) if model.options.normalize else next_state


def _encode_anchors(model, anchors):
    """Return the one-hot initial state [E, B]."""
    return torch.nn.functional.one_hot(anchors, len(model.graph.entities)).T.float().contiguous()


def _build_lstm_inputs(model, query_relations):
    return model.query_embeddings[query_relations][:, None].repeat(1, model.options.length, 1)


def _run_lstm(model, lstm_indices, inputs):
    """Run `torch.nn.LSTM` with the weights of one of the model's LSTMs, or two if bidirectional."""
    dim, lstms, weights = model.options.dim, model.lstms, {}
    for index, suffix in zip(lstm_indices, ("l0", "l0_reverse"), strict=False):
        weights[f"weight_ih_{suffix}"] = lstms.from_input[index].T.contiguous()
        weights[f"weight_hh_{suffix}"] = lstms.from_hidden[index].T.contiguous()
        weights[f"bias_ih_{suffix}"] = lstms.bias[index, 0]
        weights[f"bias_hh_{suffix}"] = torch.zeros(4 * dim)
    is_bidirectional = len(lstm_indices) > 1
    lstm = torch.nn.LSTM(dim, dim, batch_first=True, bidirectional=is_bidirectional, device="meta")
    return torch.func.functional_call(lstm, weights, inputs)[0]


def score_drum(model, matrices, anchors, query_relations):
    initial_state = _encode_anchors(model, anchors)
    inputs = _build_lstm_inputs(model, query_relations)
    scores = 0
    for chain in range(model.chain_count):
        hidden = _run_lstm(model, (chain, model.chain_count + chain), inputs)
        state = initial_state
        for attention in model.attention_projection(hidden).softmax(2).unbind(1):
            state = _propagate_state(model, matrices, state, attention, attention[:, -1])
        scores = scores + state
    return scores.T


def score_neural_lp(model, matrices, anchors, query_relations):
    end_tokens = model.end.repeat(len(anchors), 1, 1)
    inputs = torch.cat([_build_lstm_inputs(model, query_relations), end_tokens], dim=1)
    hidden = _run_lstm(model, [0], inputs)
    memories = [_encode_anchors(model, anchors)]

    def read_memories(step):
        attention = (hidden[:, : step + 1] * hidden[:, step, None]).sum(2).softmax(1)
        return sum(memory * attention[:, index] for index, memory in enumerate(memories))

    for step in range(model.options.length):
        attention = model.attention_projection(hidden[:, step]).softmax(1)
        memories.append(_propagate_state(model, matrices, read_memories(step), attention))
    return read_memories(model.options.length).T


SCORE_FUNCTIONS = {"drum": score_drum, "neural_lp": score_neural_lp}


class WeightedPath(NamedTuple):
    operators: tuple[int, ...]
    entities: tuple[int, ...]
    weight: float  # unnormalised


def list_paths(model, fact, side):
    """Return every path from the anchor of `fact` to its answer that does not use its edge."""
    graph, identity = model.graph, 2 * model.relation_count
    out_edges = {entity: [(identity, entity)] for entity in range(len(graph.entities))}
    for head, relation, tail in graph.train[(graph.train != fact).any(1)].tolist():
        out_edges[head].append((2 * relation, tail))
        out_edges[tail].append((2 * relation + 1, head))
    paths = [((), (int(fact[side.anchor_column]),))]
    for _ in range(model.options.length):
        paths = [
            ((*operators, operator), (*entities, target))
            for operators, entities in paths
            for operator, target in out_edges[entities[-1]]
        ]
    compute_weight = build_weight_function(model, 2 * int(fact[1]) + side)
    return [
        WeightedPath(operators, entities, compute_weight(operators))
        for operators, entities in paths
        if entities[-1] == fact[side.answer_column]
    ]


def build_weight_function(model, query_relation):
    """Return a function from a sequence of operators to its weight for `query_relation`."""
    attention = model.compute_attention(torch.tensor([query_relation]))
    chains = attention.step_weights[0].permute(2, 0, 1).tolist()
    chain_weights = model.compute_chain_weights(attention.mixture_state, None)[0].tolist()
    return lambda operators: sum(
        chain_weight * prod(step[k] for step, k in zip(chain, operators, strict=True))
        for chain, chain_weight in zip(chains, chain_weights, strict=True)
    )
