"""The similarity measures of two vectors and their gradients, for Numba loops."""

from typing import Any

import numpy as np
from numpy import float32, ndarray

from tercet.kernels import jit
from tercet.kernels.simd import (
    BLOCK_SIZE,
    compute_abs,
    compute_sqrt,
    load_block,
    make_zero_block,
    multiply_by_sign,
    store_block,
    sum_lanes,
)

# The last three are negated distances. MODULI sums the moduli of the complex differences, for
# vectors stored as [real parts, imaginary parts].
DOT, L1, L2, MODULI = range(4)
SQRT_EPSILON = 1e-12  # keeps the gradient of a square root finite at zero


@jit.serial_without_refcount
def compute_squared_modulus(real: Any, imaginary: Any) -> Any:
    return real * real + imaginary * imaginary + float32(SQRT_EPSILON)


@jit.serial_without_refcount
def score_pair(query: ndarray, candidate: ndarray, measure: int) -> float32:
    sums, half = make_zero_block(), len(query) // 2
    if measure == DOT:
        for i in range(0, len(query), BLOCK_SIZE):
            sums += load_block(query, i) * load_block(candidate, i)
        return sum_lanes(sums)
    if measure == L1:
        for i in range(0, len(query), BLOCK_SIZE):
            sums += compute_abs(load_block(query, i) - load_block(candidate, i))
        return -sum_lanes(sums)
    if measure == L2:
        for i in range(0, len(query), BLOCK_SIZE):
            difference = load_block(query, i) - load_block(candidate, i)
            sums += difference * difference
        return -np.sqrt(sum_lanes(sums) + float32(SQRT_EPSILON))
    for i in range(0, half, BLOCK_SIZE):
        sums += compute_sqrt(
            compute_squared_modulus(
                _load_difference(query[:half], candidate[:half], i),
                _load_difference(query[half:], candidate[half:], i),
            )
        )
    # Each padding lane added sqrt(TINY) to the sum.
    return float32(-half % BLOCK_SIZE * SQRT_EPSILON**0.5) - sum_lanes(sums)


@jit.serial_without_refcount
def add_gradients(
    vector: ndarray,
    others: ndarray,
    measure: int,
    weights: ndarray,
    grad_vector: ndarray,
    grad_others: ndarray,
) -> None:
    """Add the gradient of sum(weights * scores) for `vector` [d] against `others` [n, d].

    Every measure is symmetric, so either argument may be the queries. `weights` may be overwritten.
    """
    if measure == MODULI:
        return _add_moduli_gradients(vector, others, weights, grad_vector, grad_others)
    if measure == L2:
        for row in range(len(others)):
            weights[row] /= -score_pair(vector, others[row], L2)
    for i in range(0, len(vector), BLOCK_SIZE):
        block, grad_block = load_block(vector, i), make_zero_block()
        if measure == DOT:
            for row in range(len(others)):
                grad_block += weights[row] * load_block(others[row], i)
                _add_block(grad_others[row], i, weights[row] * block)
        else:
            for row in range(len(others)):
                difference = block - load_block(others[row], i)
                grad_other = (
                    multiply_by_sign(weights[row], difference)
                    if measure == L1
                    else weights[row] * difference
                )
                grad_block -= grad_other
                _add_block(grad_others[row], i, grad_other)
        _add_block(grad_vector, i, grad_block)


@jit.serial_without_refcount
def _add_moduli_gradients(
    vector: ndarray, others: ndarray, weights: ndarray, grad_vector: ndarray, grad_others: ndarray
) -> None:
    half = len(vector) // 2
    for i in range(0, half, BLOCK_SIZE):
        grad_real, grad_imaginary = make_zero_block(), make_zero_block()
        for row in range(len(others)):
            real = _load_difference(vector[:half], others[row, :half], i)
            imaginary = _load_difference(vector[half:], others[row, half:], i)
            scale = weights[row] / compute_sqrt(compute_squared_modulus(real, imaginary))
            grad_real -= scale * real
            grad_imaginary -= scale * imaginary
            _add_block(grad_others[row, :half], i, scale * real)
            _add_block(grad_others[row, half:], i, scale * imaginary)
        _add_block(grad_vector[:half], i, grad_real)
        _add_block(grad_vector[half:], i, grad_imaginary)


@jit.serial_without_refcount
def _load_difference(left: ndarray, right: ndarray, start: int) -> Any:
    return load_block(left, start) - load_block(right, start)


@jit.serial_without_refcount
def _add_block(array: ndarray, start: int, block: Any) -> None:
    store_block(array, start, load_block(array, start) + block)
