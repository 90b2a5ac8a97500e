"""Scores of how well the relation operators satisfy axioms with at most two body atoms.

An axiom is scored as an equation between two products of operators.
"""

from collections.abc import Callable
from enum import IntEnum
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tercet.inject.settings import OperatorComparison
from tercet.rules.language import NONE, Rules

_FLOATS_PER_CHUNK = 2**21  # of operators that are gathered at a time
_EPSILON = 1e-30


class _Algebra(NamedTuple):
    compose: Callable[[Tensor, Tensor], Tensor]
    create_identity: Callable[[Tensor], Tensor]  # with the shape of its argument
    reverse: Callable[
        [Tensor], Tensor
    ]  # to the operator that scores (t, h) as this one does (h, t)


_ALGEBRAS = {
    "translation": _Algebra(torch.add, torch.zeros_like, torch.neg),
    "diagonal": _Algebra(torch.mul, torch.ones_like, torch.conj_physical),
    "matrix": _Algebra(
        torch.matmul, lambda matrix: torch.eye(len(matrix)).to(matrix), lambda matrix: matrix.mT
    ),
}


class AxiomType(IntEnum):
    REFLEXIVE = 0
    SUB_PROPERTY = 1
    INVERSE = 2
    SYMMETRIC = 3
    TRANSITIVE = 4
    CHAIN = 5  # the first of four values, one for each pair of directions of the body atoms


class _Norms(NamedTuple):
    """Frobenius norms [rules] of the two sides of each equation, and of their difference."""

    left: ndarray
    right: ndarray
    difference: ndarray


def classify_axioms(rules: Rules) -> ndarray:
    """Return the `AxiomType` value of each rule."""
    first, second = _get_body_columns(rules)
    is_first_inverse, is_second_inverse = first % 2, second % 2
    has_one_atom = second == NONE
    starts_with_head_relation = first >> 1 == rules.head >> 1
    conditions = [
        first == NONE,
        has_one_atom & ~starts_with_head_relation,
        has_one_atom,
        (first == rules.head) & (second == rules.head),
    ]
    types: list[Any] = [
        AxiomType.REFLEXIVE,
        np.where(is_first_inverse, AxiomType.INVERSE, AxiomType.SUB_PROPERTY),
        AxiomType.SYMMETRIC,
        AxiomType.TRANSITIVE,
    ]
    return np.select(conditions, types, AxiomType.CHAIN + 2 * is_first_inverse + is_second_inverse)


def score_axioms(
    rules: Rules, operators: Tensor, algebra: str, comparison: OperatorComparison
) -> ndarray:
    """Return a score of at most 1 for each rule, from the relations' `operators` [R, ...].

    `comparison` is one of:

    - "cosine": the cosine similarity of the head's operator and the product of the body's.
    - "distance": as in IterE, the Frobenius distance, min-max scaled within each axiom type so that
      the smallest distance scores 1 and the largest 0.
    """
    left, right = _build_equations(rules, comparison)
    norms = _compute_norms(left, right, operators, _ALGEBRAS[algebra])
    if comparison == "cosine":
        doubled_dot_products = norms.left**2 + norms.right**2 - norms.difference**2
        cosines = doubled_dot_products / np.maximum(2 * norms.left * norms.right, _EPSILON)
        return cosines.clip(0, 1)
    # The relative distance remains for a type whose distances are all equal, and so have no range.
    scores = 1 - norms.difference / np.maximum(norms.left + norms.right, _EPSILON)
    axiom_types = classify_axioms(rules)
    for axiom_type in np.unique(axiom_types):
        has_type = axiom_types == axiom_type
        distances = norms.difference[has_type]
        if distance_range := np.ptp(distances):
            scores[has_type] = (distances.max() - distances) / distance_range
    return scores


def _build_equations(rules: Rules, comparison: OperatorComparison) -> tuple[ndarray, ndarray]:
    """Return the two sides as directed relations [factors, rules], with NONE for the identity."""
    body, head = _get_body_columns(rules), rules.head & ~1
    if comparison == "cosine":
        return body, head[None]
    # An operator's inverse is unknown, so the relation of an inverse atom multiplies the head.
    is_inverse = (body != NONE) & (body % 2 == 1)
    left_factor, right_factor = np.where(is_inverse, body ^ 1, NONE)
    return np.where(is_inverse, NONE, body), np.stack([left_factor, head, right_factor])


def _compute_norms(left: ndarray, right: ndarray, operators: Tensor, algebra: _Algebra) -> _Norms:
    # Indexed by directed relation. The identity is last, so that NONE (-1) selects it.
    table = torch.stack([operators, algebra.reverse(operators)], dim=1).flatten(0, 1)
    table = torch.cat([table, algebra.create_identity(operators[0])[None]])

    def multiply_factors(factor_ids: ndarray) -> Tensor:
        product = reduce(algebra.compose, (table[ids] for ids in torch.from_numpy(factor_ids)))
        return (torch.view_as_real(product) if product.is_complex() else product).flatten(1)

    chunk_size = max(1, _FLOATS_PER_CHUNK // table[0].numel())
    chunk_norms = [torch.empty(3, 0)]
    for start in range(0, left.shape[1], chunk_size):
        left_product = multiply_factors(left[:, start : start + chunk_size])
        right_product = multiply_factors(right[:, start : start + chunk_size])
        terms = left_product, right_product, left_product - right_product
        chunk_norms.append(torch.stack([term.norm(dim=1) for term in terms]).cpu())
    return _Norms(*torch.cat(chunk_norms, dim=1).numpy())


def _get_body_columns(rules: Rules) -> ndarray:
    """Return the first two directed relations [2, rules] of each body, padded with NONE."""
    return np.pad(rules.body, ((0, 0), (0, 1)), constant_values=NONE)[:, :2].T
