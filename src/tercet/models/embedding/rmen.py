"""R-MeN (Nguyen et al., 2020).

A triple is split into a prefix (h, r) and a tail t. Each is encoded once and reused for every pair
that it occurs in.
"""

from typing import Literal, Self

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from tercet.common.memory import require_memory
from tercet.graph.graph import Side
from tercet.kernels.convolution import convolve_max
from tercet.kernels.dropout import apply_dropout
from tercet.models.embedding.base import EmbeddingModel
from tercet.models.embedding.formula import Query, Weights
from tercet.models.embedding.relational_memory import RelationalMemory

_TILE_FLOATS = 2**19  # per activation when scoring without gradients, so that it fits the CPU cache
_GPU_TILE_FACTOR = 32
_HEAD, _RELATION, _TAIL = range(3)  # positions in the input sequence


class RMeN(EmbeddingModel, name="rmen"):
    """R-MeN (Nguyen et al., 2020): `s = w . max(relu(conv([y1, y2, y3]))) + b`.

    A relational memory reads `h`, `r` and `t` in that order, and `y1`, `y2` and `y3` are its
    states after each. Every candidate costs a pass through the network.

    Options:

    - `form`: "code" follows the authors' program. "paper" has no LayerNorm on the query, key and
      value projections, and takes the residual connection from the input.
    - `memory`: if false, the decoder reads `h`, `r` and `t` directly.
    - `positions`: whether to add a learned position embedding to each input.
    - `slots`: the number of memory slots.
    - `heads`, `head_size`: the number and size of the attention heads. A slot has
      `heads * head_size` values.
    - `mlp_layers`: the depth of the MLP that follows the attention.
    - `gating`: if false, each step overwrites the memory.
    - `decoder`: "cnn", or "product" for the first preprint's `s = w . (y1 * y2 * y3) + b`.
    - `filters`, `window`: the CNN has `filters` unpadded filters of shape `window` x 3.
    - `decoder_dropout`: the dropout rate before the output layer.
    """

    class Options(EmbeddingModel.Options):
        form: Literal["code", "paper"] = "code"
        memory: bool = True
        positions: bool = True
        slots: PositiveInt = 1
        heads: PositiveInt = 2
        head_size: PositiveInt = 32
        mlp_layers: PositiveInt = 2
        gating: bool = True
        decoder: Literal["cnn", "product"] = "cnn"
        filters: PositiveInt = 128
        window: PositiveInt = 1
        decoder_dropout: float = Field(default=0.0, ge=0, lt=1)

        @property
        def state_width(self) -> int:
            """The size of each of y1, y2 and y3."""
            return self.slots * self.heads * self.head_size if self.memory else self.dim

        @model_validator(mode="after")
        def _validate_window(self) -> Self:
            if self.window > self.state_width:
                raise ValueError(
                    f"window must not exceed the {self.state_width} rows of the decoder's input; "
                    f"got {self.window}"
                )
            return self

    options: Options
    costly_ranking = True

    def build(self, width: int) -> None:
        options = self.options
        feature_count = options.filters if options.decoder == "cnn" else options.state_width
        self._require_parameter_memory(width, feature_count)
        self.floats_per_pair = (4 + options.mlp_layers) * options.state_width + feature_count
        self.projected_width = 6 * options.state_width
        self.declare("r", width)
        if options.memory:
            self.cell = RelationalMemory(
                width,
                slot_count=options.slots,
                head_count=options.heads,
                head_size=options.head_size,
                layer_count=options.mlp_layers,
                is_gated=options.gating,
                follows_paper=options.form == "paper",
            )
        if options.memory and options.positions:
            self.positions = nn.Parameter(nn.init.xavier_uniform_(torch.empty(3, width)))
        if options.decoder == "cnn":
            fan_in = 3 * options.window
            self.filters = nn.Parameter(torch.randn(options.window, 3, feature_count) / fan_in**0.5)
            self.filter_bias = nn.Parameter(torch.zeros(feature_count))
        self.output = nn.Linear(feature_count, 1)

    def _require_parameter_memory(self, width: int, feature_count: int) -> None:
        options = self.options
        slot_width = options.heads * options.head_size
        float_count = 3 * options.window * feature_count
        if options.memory:
            float_count += slot_width * (width + (3 + options.mlp_layers) * slot_width)
        require_memory(4 * float_count, "The model", "Lower model.heads or model.head_size.")

    def query(self, anchor: Tensor, w: Weights, side: Side) -> Tensor:
        if side is Side.TAIL:
            return self._encode_prefixes(anchor, w.r)
        return self._encode_inputs(anchor, _TAIL)

    def project(self, candidates: Tensor, w: Weights, side: Side) -> Tensor:
        if side is Side.TAIL:
            return self._encode_inputs(candidates, _TAIL)
        return self._encode_prefixes(candidates, w.r)

    def meet(self, query: Query, candidates: Tensor, side: Side) -> Tensor:
        if side is Side.TAIL:
            return self._score_in_tiles(query[0], candidates)
        return self._score_in_tiles(candidates, query[0]).mT.contiguous()

    def _encode_inputs(self, vectors: Tensor, position: int) -> Tensor:
        if not self.options.memory:
            return vectors
        if self.options.positions:
            vectors = vectors + self.positions[position]
        return self.cell.encode_inputs(vectors)

    def _encode_prefixes(self, heads: Tensor, relations: Tensor) -> Tensor:
        """Encode `heads` [G or 1, A, width] with `relations` [G, 1, width] as [G, A, ...].

        The last dimension holds y1 and y2, interleaved, followed by the encoded memory.
        """
        if not self.options.memory:
            return torch.stack(torch.broadcast_tensors(heads, relations), dim=3).flatten(2)
        cell = self.cell
        initial_memory = cell.encode_memory(cell.create_initial_memory())
        y1 = cell(initial_memory, self._encode_inputs(heads, _HEAD)).squeeze(1)
        y2 = cell(cell.encode_memory(y1), self._encode_inputs(relations, _RELATION)).squeeze(2)
        prefix_states = torch.stack([y1.expand_as(y2), y2], dim=4)
        return torch.cat([prefix_states.flatten(2), cell.encode_memory(y2)], dim=2)

    def _score_in_tiles(self, prefixes: Tensor, tails: Tensor) -> Tensor:
        """Call `_score_pairs` on tiles of bounded size, unless gradients are enabled."""
        pairs_per_tile = max(1, _TILE_FLOATS // (self.options.state_width * len(prefixes)))
        if torch.is_grad_enabled() or prefixes.shape[1] * tails.shape[1] <= pairs_per_tile:
            return self._score_pairs(prefixes, tails)
        if not prefixes.is_cpu:
            pairs_per_tile *= _GPU_TILE_FACTOR
        tails_per_tile = min(tails.shape[1], pairs_per_tile)
        tail_tiles = tails.split(tails_per_tile, dim=1)
        rows = [
            torch.cat([self._score_pairs(prefix_tile, tile) for tile in tail_tiles], dim=2)
            for prefix_tile in prefixes.split(pairs_per_tile // tails_per_tile, dim=1)
        ]
        return torch.cat(rows, dim=1)

    def _score_pairs(self, prefixes: Tensor, tails: Tensor) -> Tensor:
        """Return the scores [P, A, C] of encoded `prefixes` [P, A, ...] and `tails` [P, C, ...]."""
        options = self.options
        prefix_states, encoded_memory = prefixes.tensor_split([2 * options.state_width], dim=2)
        prefix_states = prefix_states.unflatten(2, (options.state_width, 2)).flatten(0, 1)
        if options.memory:
            y3 = self.cell(encoded_memory, tails).flatten(3).flatten(0, 1)
        else:
            y3 = tails.repeat_interleave(prefixes.shape[1], dim=0)
        if options.decoder == "cnn":
            features = (convolve_max(prefix_states, y3, self.filters) + self.filter_bias).relu()
        else:
            y1, y2 = prefix_states.unbind(2)
            features = (y1 * y2).unsqueeze(1) * y3
        if options.decoder_dropout and torch.is_grad_enabled():
            features = apply_dropout(features, options.decoder_dropout)
        # A sum rounds every pair identically, so that equal vectors tie; a matrix product does not.
        scores = (features * self.output.weight[0]).sum(2) + self.output.bias
        return scores.unflatten(0, prefixes.shape[:2])
