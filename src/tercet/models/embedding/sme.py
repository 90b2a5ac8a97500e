"""Semantic matching energy: s = g_left(h, r) . g_right(t, r), with weights shared by relations."""

from abc import abstractmethod
from typing import NamedTuple

from pydantic import PositiveInt
from torch import Tensor

from tercet.graph.graph import Side
from tercet.models.embedding.base import EmbeddingModel
from tercet.models.embedding.formula import Query, Weights, transform


class AffineMap(NamedTuple):
    """g(e) = (e @ matrix) * gain + shift, for a fixed relation."""

    matrix: Tensor
    gain: Tensor | None  # None for a gain of 1
    shift: Tensor


class SemanticMatching(EmbeddingModel):
    """The base class of models with `s = g_left(h, r) . g_right(t, r)`.

    Each `g` is affine in its entity. The candidate's `g` is therefore folded into the query, and
    the score is a dot product plus a constant. `branch` is "left" or "right".
    """

    class Options(EmbeddingModel.Options):
        hidden: PositiveInt | None = None

    options: Options
    adds_constant = True
    initial_relation_mean = 1.0  # makes the initial g close to the identity

    def build(self, width: int) -> None:
        hidden_width = self.options.hidden or width
        self.by_relation = True  # terms that depend only on r are then computed once per block
        mean = self.initial_relation_mean
        self.declare("r", width, std=0.3 * mean if mean else None, mean=mean, penalised=False)
        for branch in ("left", "right"):
            self.declare(f"b_{branch}", hidden_width, std=0, shared=True)
            self.declare_branch_weights(branch, width, hidden_width)

    def declare_branch_weights(self, branch: str, width: int, hidden_width: int) -> None:
        for name in ("E", "R"):
            self.declare_identity(f"{name}_{branch}", width, hidden_width, shared=True)

    @abstractmethod
    def compute_affine_map(self, r: Tensor, w: dict[str, Tensor], branch: str) -> AffineMap:
        """Return the `g` of `branch` for the relation vectors `r` [G, 1, width]."""

    def query(self, anchor: Tensor, w: Weights, side: Side) -> Query:
        anchor_branch, answer_branch = ("left", "right") if side is Side.TAIL else ("right", "left")
        r = self.normalize_inputs(w.r)
        matrix, gain, shift = self.compute_affine_map(r, vars(w), anchor_branch)
        hidden = transform(anchor, matrix)
        hidden = hidden + shift if gain is None else shift.addcmul(hidden, gain)
        matrix, gain, shift = self.compute_affine_map(r, vars(w), answer_branch)
        vector = transform(hidden if gain is None else hidden * gain, matrix.mT)
        return vector, (hidden * shift).sum(-1, keepdim=True)


class LinearSME(SemanticMatching, name="sme_linear"):
    """Linear semantic matching energy (Bordes et al., 2014).

    `s = g_left(h, r) . g_right(t, r)`, where `g(e, r) = E e + R r + b`. The relation does not
    affect the interaction of `h` and `t`.

    Options:

    - `hidden`: the output size of `g`; None for `dim`.
    """

    initial_relation_mean = 0.0

    def compute_affine_map(self, r: Tensor, w: dict[str, Tensor], branch: str) -> AffineMap:
        shift = transform(r, w[f"R_{branch}"]) + w[f"b_{branch}"]
        return AffineMap(w[f"E_{branch}"], None, shift)


class Hadamard(SemanticMatching, name="hadamard"):
    """The Hadamard model, as described by Socher et al. (2013).

    `s = g_left(h, r) . g_right(t, r)`, where `g(e, r) = (E e) * (R r) + b`.

    Options:

    - `hidden`: the output size of `g`; None for `dim`.
    """

    def compute_affine_map(self, r: Tensor, w: dict[str, Tensor], branch: str) -> AffineMap:
        return AffineMap(w[f"E_{branch}"], transform(r, w[f"R_{branch}"]), w[f"b_{branch}"])


class BilinearSME(SemanticMatching, name="sme_bilinear"):
    """Bilinear semantic matching energy (Bordes et al., 2014).

    `s = g_left(h, r) . g_right(t, r)`, where `g(e, r)_i = sum_jk T_kji e_j r_k + b_i`.

    Options:

    - `hidden`: the output size of `g`; None for `dim`.
    """

    def declare_branch_weights(self, branch: str, width: int, hidden_width: int) -> None:
        shape = width, width, hidden_width
        self.declare(f"T_{branch}", *shape, std=0.3 / width, diagonal=1 / width, shared=True)

    def compute_affine_map(self, r: Tensor, w: dict[str, Tensor], branch: str) -> AffineMap:
        tensor = w[f"T_{branch}"]
        matrix = transform(r, tensor.flatten(3)).unflatten(2, tensor.shape[3:])
        return AffineMap(matrix, None, w[f"b_{branch}"])
