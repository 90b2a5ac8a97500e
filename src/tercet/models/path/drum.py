"""DRUM (Sadeghian et al., 2019)."""

from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from tercet.graph.graph import Graph
from tercet.models.path.base import MIN_PATH_TOTAL, Attention, PathModel
from tercet.models.path.lstms import BatchedLstm


class Drum(PathModel, name="drum"):
    """DRUM (Sadeghian et al., 2019): `s = sum_l v_h' prod_i (sum_k a_lik A_k) v_t`.

    `v` is a one-hot entity vector, and `A_k` is the adjacency matrix of a directed relation or the
    identity. A bidirectional LSTM per chain `l` computes the attention `a` of each step `i`.

    Options, in addition to those of `PathModel`:

    - `rank`: the number of chains.
    """

    class Options(PathModel.Options):
        rank: PositiveInt = 3

    options: Options

    def __init__(self, graph: Graph, **options: Any) -> None:
        super().__init__(graph, **options)
        self.lstms = BatchedLstm(2 * self.chain_count, self.options.dim)
        self.attention_projection = nn.Linear(2 * self.options.dim, self.adjacency.operator_count)

    @property
    def chain_count(self) -> int:
        return self.options.rank

    def compute_attention(self, query_relations: Tensor) -> Attention:
        # The input is the same at every step, so the backward LSTMs need only their output flipped.
        states = self.lstms(self.query_embeddings[query_relations], self.options.length)
        forward_states, backward_states = states.chunk(2)
        hidden = torch.cat([forward_states, backward_states.flip(2)], dim=3).movedim(0, 2)
        return Attention(
            step_weights=self.attention_projection(hidden).softmax(3).mT,
            mixture_state=hidden.new_ones(len(query_relations), self.chain_count),
        )

    def compute_chain_weights(self, mixture_state: Tensor, path_totals: Tensor | None) -> Tensor:
        if path_totals is None:
            return mixture_state
        # Normalising after every step is equivalent to normalising once, after the last.
        return mixture_state / path_totals.clamp_min(MIN_PATH_TOTAL)
