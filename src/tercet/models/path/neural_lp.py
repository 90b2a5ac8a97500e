"""Neural LP (Yang et al., 2017)."""

from typing import Any

import torch
from torch import Tensor, nn

from tercet.graph.graph import Graph
from tercet.models.path.base import MIN_PATH_TOTAL, Attention, PathModel
from tercet.models.path.lstms import BatchedLstm


class NeuralLp(PathModel, name="neural_lp"):
    """Neural LP (Yang et al., 2017): `s = v_t . sum_j b_(T+1)j u_j`.

    The memories are `u_0 = v_h` and `u_i = (sum_k a_ik A_k)' sum_(j<i) b_ij u_j`, where `v` is a
    one-hot entity vector and `A_k` is the adjacency matrix of a directed relation. An LSTM computes
    the operator attention `a` and the memory attention `b`.

    The recurrence is unrolled into one chain per subset of the steps, so there are `2^length`.
    Counting steps from 0, chain `c` takes step `i` if bit `i` of `c` is set, and otherwise applies
    the identity. The result of step `i` is a mixture of the chains `2^i` to `2^(i+1) - 1`.

    Its options are those of `PathModel`.
    """

    def __init__(self, graph: Graph, **options: Any) -> None:
        super().__init__(graph, **options)
        dim = self.options.dim
        self.end = nn.Parameter(torch.randn(dim))  # the embedding of the end-of-sequence token
        self.lstms = BatchedLstm(1, dim)
        self.attention_projection = nn.Linear(dim, 2 * self.relation_count)

    @property
    def chain_count(self) -> int:
        return 1 << self.options.length

    def compute_attention(self, query_relations: Tensor) -> Attention:
        length, device = self.options.length, query_relations.device
        (hidden,) = self.lstms(self.query_embeddings[query_relations], length, self.end)
        is_future = torch.ones(length + 1, length + 1, dtype=torch.bool, device=device).triu(1)
        memory_attention = (hidden @ hidden.mT).masked_fill(is_future, -torch.inf).softmax(2)
        operator_attention = self.attention_projection(hidden[:, :length]).softmax(2)
        steps = torch.arange(length, device=device)[:, None, None]
        takes_step = (torch.arange(self.chain_count, device=device) >> steps) & 1  # [T, 1, L]
        identity_weights = (1 - takes_step).expand(len(query_relations), -1, -1, -1)
        relation_weights = operator_attention[..., None] * takes_step
        return Attention(
            step_weights=torch.cat([relation_weights, identity_weights], dim=2),
            mixture_state=memory_attention,
        )

    def compute_chain_weights(self, mixture_state: Tensor, path_totals: Tensor | None) -> Tensor:
        # Each memory is represented by the weights of the chains that it mixes.
        memories = [mixture_state.new_ones(len(mixture_state), 1)]
        for step, attention in enumerate(mixture_state.unbind(1)):
            terms = [attention[:, index, None] * memory for index, memory in enumerate(memories)]
            mixture = torch.cat(terms, dim=1)
            if path_totals is not None and step < self.options.length:
                total = (mixture * path_totals[:, 1 << step : 2 << step]).sum(1, keepdim=True)
                mixture = mixture / total.clamp_min(MIN_PATH_TOTAL)
            memories.append(mixture)
        return memories[-1]
