"""Bilinear models, s = h' W t, with a full or a factored matrix W per relation."""

from pydantic import PositiveInt
from torch import Tensor

from tercet.graph.graph import Side
from tercet.models.embedding.base import EmbeddingModel
from tercet.models.embedding.formula import Weights, transform


class Bilinear(EmbeddingModel, name="bilinear"):
    """The bilinear model (Nickel et al., 2011): `s = h' W t`, with a full matrix per relation."""

    algebra = "matrix"

    def build(self, width: int) -> None:
        self.declare_identity("W", width, width)

    def query(self, anchor: Tensor, w: Weights, side: Side) -> Tensor:
        return transform(anchor, w.W if side is Side.TAIL else w.W.mT)

    def build_operator(self, w: Weights) -> Tensor:
        return w.W


class Rescal(Bilinear, name="rescal"):
    """RESCAL (Nickel et al., 2011): `s = h' W t`. The same as `Bilinear`, trained by gradients."""


class LatentFactor(EmbeddingModel, name="lfm"):
    """The latent factor model (Jenatton et al., 2012): `s = h' W t`, `W = sum_j a_j p_j q_j'`.

    All relations share the rank-one factors `p_j q_j'`. The coefficients `a` are per relation.

    Options:

    - `factors`: the number of rank-one factors.
    """

    class Options(EmbeddingModel.Options):
        factors: PositiveInt = 200

    options: Options
    algebra = "matrix"

    def build(self, width: int) -> None:
        factor_count = self.options.factors
        self.declare("a", factor_count, std=0.3, mean=1.0, penalised=False)
        self.declare("P", width, factor_count, std=factor_count**-0.5, shared=True)
        # Initialising Q close to P makes W close to the identity.
        initial_p = self.shared.get_parameter("P.weight").detach()
        noise_std = 0.3 / factor_count**0.5
        self.declare("Q", width, factor_count, std=noise_std, mean=initial_p, shared=True)

    def query(self, anchor: Tensor, w: Weights, side: Side) -> Tensor:
        anchor_factors, answer_factors = (w.P, w.Q) if side is Side.TAIL else (w.Q, w.P)
        return transform(transform(anchor, anchor_factors) * w.a, answer_factors.mT)

    def build_operator(self, w: Weights) -> Tensor:
        return (w.P * w.a.unsqueeze(2)) @ w.Q.mT
