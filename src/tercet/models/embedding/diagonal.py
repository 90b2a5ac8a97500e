"""Bilinear models whose relation matrix is diagonal, over real or complex numbers."""

import torch
from torch import Tensor

from tercet.graph.graph import Side
from tercet.kernels.complex import multiply_complex
from tercet.models.embedding.base import EmbeddingModel
from tercet.models.embedding.formula import Weights


class DistMult(EmbeddingModel, name="distmult"):
    """DistMult (Yang et al., 2015): `s = sum(h * r * t)`."""

    linear_in_relation = True
    algebra = "diagonal"

    def build(self, width: int) -> None:
        self.declare("r", width)

    def query(self, anchor: Tensor, w: Weights, side: Side) -> Tensor:
        return anchor * w.r

    def build_operator(self, w: Weights) -> Tensor:
        return w.r


class ComplEx(DistMult, name="complex"):
    """ComplEx (Trouillon et al., 2016): `s = Re(sum(h * r * conj(t)))`.

    A vector has `dim` complex numbers, stored as the real parts followed by the imaginary parts.
    """

    reals_per_dim = 2

    def query(self, anchor: Tensor, w: Weights, side: Side) -> Tensor:
        return multiply_complex(anchor, w.r, conjugate=side is Side.HEAD)

    def build_operator(self, w: Weights) -> Tensor:
        return torch.complex(*w.r.chunk(2, dim=-1))


class Analogy(DistMult, name="analogy"):
    """ANALOGY (Liu et al., 2017): `s = sum(h1 * r1 * t1) + Re(sum(h2 * r2 * conj(t2)))`.

    This is DistMult on the first half of the coordinates plus ComplEx on the second half.
    """

    def query(self, anchor: Tensor, w: Weights, side: Side) -> Tensor:
        real_anchor, complex_anchor = self._split_coordinates(anchor)
        real_r, complex_r = self._split_coordinates(w.r)
        real_query = real_anchor * real_r
        complex_query = multiply_complex(complex_anchor, complex_r, conjugate=side is Side.HEAD)
        return torch.cat([real_query, complex_query], dim=-1)

    def build_operator(self, w: Weights) -> Tensor:
        """Return the block-diagonal matrix's eigenvalues, which have the same Frobenius norm."""
        real_r, complex_r = self._split_coordinates(w.r)
        eigenvalues = torch.complex(*complex_r.tensor_split(2, dim=-1))
        return torch.cat([real_r, eigenvalues, eigenvalues.conj_physical()], dim=-1)

    def _split_coordinates(self, vectors: Tensor) -> tuple[Tensor, ...]:
        """Return the DistMult coordinates and the ComplEx coordinates, whose count is even."""
        complex_width = self.width // 4 * 2
        return tuple(vectors.split([self.width - complex_width, complex_width], dim=-1))
