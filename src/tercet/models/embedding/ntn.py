"""The neural tensor network of Socher et al. (2013), and its single-layer baseline."""

from pydantic import PositiveInt
from torch import Tensor

from tercet.graph.graph import Side
from tercet.kernels.tanh import apply_dot_tanh_layer, apply_tanh_layer
from tercet.models.embedding.base import EmbeddingModel
from tercet.models.embedding.formula import Query, Weights, transform


class TanhLayerModel(EmbeddingModel):
    """The base class of models with one hidden layer: `s = u . tanh(... + V [h; t] + b)`."""

    class Options(EmbeddingModel.Options):
        slices: PositiveInt = 4
        shared_weights: bool = False

    options: Options

    def build(self, width: int) -> None:
        slice_count, is_shared = self.options.slices, self.options.shared_weights
        self.floats_per_pair = slice_count
        self.declare("V_head", width, slice_count, std=width**-0.5, shared=is_shared)
        self.declare("V_tail", width, slice_count, std=width**-0.5, shared=is_shared)
        self.declare("b", slice_count, std=0, shared=is_shared)
        # With a shared layer, only u distinguishes the relations, so it is initialised randomly.
        std, mean = (slice_count**-0.5, 0.0) if is_shared else (0.0, 1.0)
        self.declare("u", slice_count, std=std, mean=mean, penalised=False)

    def compute_anchor_term(self, anchor: Tensor, w: Weights, side: Side) -> Tensor:
        """Return the part [G, S, slices] of `V [h; t] + b` that is independent of the candidate."""
        return transform(anchor, w.V_head if side is Side.TAIL else w.V_tail) + w.b


class SingleLayer(TanhLayerModel, name="slm"):
    """The single-layer model (Socher et al., 2013): `s = u . tanh(V [h; t] + b)`.

    Options:

    - `slices`: the number of hidden units.
    - `shared_weights`: whether all relations share `V` and `b`, as in pykg2vec. `u` is then the
      relation's embedding.
    """

    def query(self, anchor: Tensor, w: Weights, side: Side) -> Query:
        return self.compute_anchor_term(anchor, w, side), self.normalize_inputs(w.u)

    def project(self, candidates: Tensor, w: Weights, side: Side) -> Tensor:
        return transform(candidates, w.V_tail if side is Side.TAIL else w.V_head)

    def meet(self, query: Query, candidates: Tensor, side: Side) -> Tensor:
        bias, u = query
        return apply_tanh_layer(candidates.mT.unsqueeze(1), bias, u)


class NTN(TanhLayerModel, name="ntn"):
    """The neural tensor network (Socher et al., 2013): `s = u . tanh(h' W t + V [h; t] + b)`.

    Options:

    - `slices`: the number of matrices in the tensor `W`, and of hidden units.
    - `shared_weights`: whether all relations share `W`, `V` and `b`, as in pykg2vec. `u` is then
      the relation's embedding.
    """

    def build(self, width: int) -> None:
        super().build(width)
        slice_count, is_shared = self.options.slices, self.options.shared_weights
        self.declare("W", width, slice_count, width, std=width**-0.5, shared=is_shared)

    def query(self, anchor: Tensor, w: Weights, side: Side) -> Query:
        # Each slice is linear in the candidate, so a query has one vector and one bias per slice.
        if side is Side.TAIL:
            product = transform(anchor, w.W.flatten(3))
            vectors = product.unflatten(2, (-1, self.width)) + w.V_tail.mT
        else:
            product = transform(anchor, w.W.flatten(2, 3).mT)
            vectors = (product.unflatten(2, (self.width, -1)) + w.V_head).mT.contiguous()
        return vectors, self.compute_anchor_term(anchor, w, side), self.normalize_inputs(w.u)

    def meet(self, query: Query, candidates: Tensor, side: Side) -> Tensor:
        vectors, bias, u = query
        return apply_dot_tanh_layer(vectors, bias, u, candidates)
