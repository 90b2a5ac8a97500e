"""Models whose score is the negative distance between a transformed head and tail."""

from math import pi
from typing import Any, ClassVar, Literal

import torch
from pydantic import PositiveInt
from torch import Tensor

from tercet.graph.graph import Graph, Side
from tercet.kernels.complex import multiply_complex
from tercet.kernels.pairs import L1, L2, MODULI
from tercet.models.embedding.base import EmbeddingModel
from tercet.models.embedding.formula import Weights, transform


class DistanceModel(EmbeddingModel):
    """The base class of models with `s = -|query - projected candidate|`.

    Options:

    - `norm`: 1 or 2. For complex vectors, norm 1 is the sum of the moduli.
    """

    class Options(EmbeddingModel.Options):
        norm: Literal[1, 2] = 1

    options: Options
    logit_offset = 6.0
    has_residual = True

    def __init__(self, graph: Graph, **options: Any) -> None:
        super().__init__(graph, **options)
        if self.options.norm == 2:
            self.measure = L2
        else:
            self.measure = MODULI if self.reals_per_dim == 2 else L1


class TransE(DistanceModel, name="transe"):
    """TransE (Bordes et al., 2013): `s = -|h + r - t|`.

    Options:

    - `norm`: the norm of the distance, 1 or 2.
    """

    algebra: ClassVar[str | None] = "translation"

    def build(self, width: int) -> None:
        self.declare("r", width)

    def query(self, anchor: Tensor, w: Weights, side: Side) -> Tensor:
        projected = self.project(anchor, w, side)
        return projected + w.r if side is Side.TAIL else projected - w.r

    def build_operator(self, w: Weights) -> Tensor:
        return w.r


class TransH(TransE, name="transh"):
    """TransH (Wang et al., 2014): `s = -|p(h) + r - p(t)|`, where `p(e) = e - (n . e) n`.

    `p` projects onto the hyperplane of the relation's unit normal `n`.

    Options:

    - `norm`: the norm of the distance, 1 or 2.
    """

    algebra = None  # translations in different hyperplanes do not compose

    def build(self, width: int) -> None:
        self.declare("r", width)
        self.declare("normal", width, constraint="unit", penalised=False)

    def project(self, candidates: Tensor, w: Weights, side: Side) -> Tensor:
        normal_component = (candidates * w.normal).sum(-1, keepdim=True)
        return candidates.addcmul(normal_component, w.normal, value=-1)


class TransR(TransE, name="transr"):
    """TransR (Lin et al., 2015): `s = -|M h + r - M t|`, with a projection `M` per relation.

    Options:

    - `norm`: the norm of the distance, 1 or 2.
    - `relation_dim`: the size of `r`; None for `dim`.
    """

    class Options(TransE.Options):
        relation_dim: PositiveInt | None = None

    options: Options
    algebra = None  # translations in different spaces do not compose

    def build(self, width: int) -> None:
        relation_width = self.options.relation_dim or width
        self.declare("r", relation_width)
        self.declare("M", width, relation_width, std=0, diagonal=1.0)

    def project(self, candidates: Tensor, w: Weights, side: Side) -> Tensor:
        return transform(candidates, w.M)


class StructuredEmbedding(DistanceModel, name="se"):
    """Structured embeddings (Bordes et al., 2011): `s = -|A h - B t|`, per-relation `A` and `B`.

    Options:

    - `norm`: the norm of the distance, 1 or 2.
    """

    def build(self, width: int) -> None:
        self.declare_identity("A", width, width)
        self.declare_identity("B", width, width)

    def query(self, anchor: Tensor, w: Weights, side: Side) -> Tensor:
        return transform(anchor, w.A if side is Side.TAIL else w.B)

    def project(self, candidates: Tensor, w: Weights, side: Side) -> Tensor:
        return transform(candidates, w.B if side is Side.TAIL else w.A)


class RotatE(DistanceModel, name="rotate"):
    """RotatE (Sun et al., 2019): `s = -|h * exp(i phase) - t|`, over `dim` complex numbers.

    Options:

    - `norm`: 1 for the sum of the complex moduli, 2 for the Euclidean norm.
    """

    reals_per_dim = 2
    algebra = "diagonal"

    def build(self, width: int) -> None:
        # This standard deviation makes the initial phases uniform in [-pi, pi].
        self.declare("phase", width // 2, std=pi / 3**0.5, penalised=False)

    def query(self, anchor: Tensor, w: Weights, side: Side) -> Tensor:
        rotation = torch.cat([w.phase.cos(), w.phase.sin()], dim=-1)
        return multiply_complex(anchor, rotation, conjugate=side is Side.HEAD)

    def build_operator(self, w: Weights) -> Tensor:
        return torch.polar(torch.ones_like(w.phase), w.phase)


class Unstructured(DistanceModel, name="unstructured"):
    """The unstructured model (Bordes et al., 2014): `s = -|h - t|`. It ignores the relation.

    Options:

    - `norm`: the norm of the distance, 1 or 2.
    """

    def build(self, width: int) -> None:
        pass

    def query(self, anchor: Tensor, w: Weights, side: Side) -> Tensor:
        return anchor
