"""Float32 math functions for Numba loops. Unlike libm's functions, these vectorize."""

from typing import Any

import numba
import numpy as np
from numpy import float32, ndarray

from tercet.kernels import jit


@numba.extending.intrinsic
def _cast_bits(_: Any, bits: Any) -> Any:
    """A float32's bits as an int32, or the reverse."""

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))

    return (numba.int32 if bits == numba.float32 else numba.float32)(bits), emit_ir


@jit.inline
def compute_negative_exp(x: float32) -> float32:
    """exp(x) for x <= 0, to about 2e-7; zero below -60, because denormals are slow."""
    clamped = float32(-60) if x < float32(-60) else x
    power = np.rint(clamped * float32(1.4426950408889634))
    r = clamped - power * float32(0.6931471805599453)
    series = float32(1 / 120) + r * float32(1 / 720)
    series = float32(1 / 6) + r * (float32(1 / 24) + r * series)
    series = float32(1) + r * (float32(1) + r * (float32(0.5) + r * series))
    # Adding 2^23 leaves the biased exponent in the low bits, with no float-to-int conversion.
    exponent = _cast_bits(power + float32(2**23 + 127))
    scale = _cast_bits(np.int32(exponent << np.int32(23)))
    return float32(0) if x < float32(-60) else series * scale


@jit.inline
def compute_log1p(x: float32) -> float32:
    """log(1 + x) for x in [0, 1], to about 1e-7, as 2 atanh(x / (2 + x))."""
    z = x / (float32(2) + x)
    s = z * z
    series = float32(1 / 7) + s * (float32(1 / 9) + s * float32(1 / 11))
    return float32(2) * z * (float32(1) + s * (float32(1 / 3) + s * (float32(1 / 5) + s * series)))


@jit.serial
def find_maximum(values: ndarray) -> float32:
    """The maximum, which vectorizes only over integers, so it compares the floats' bits."""
    max_bits = np.int32(-(2**31))
    for i in range(len(values)):
        max_bits = max(max_bits, _to_sortable_bits(_cast_bits(values[i])))
    return _cast_bits(_to_sortable_bits(max_bits))


@jit.serial
def _to_sortable_bits(bits: np.int32) -> np.int32:
    """Flip the bits of a negative float, so that integer order equals float order."""
    return np.int32(bits ^ 0x7FFFFFFF) if bits < 0 else bits


@jit.inline
def compute_log(x: float32) -> float32:
    """log(x) for a positive normal x, to about 1e-7 of its magnitude."""
    bits = _cast_bits(x)
    exponent = float32(np.int32(bits >> np.int32(23)) - np.int32(127))
    mantissa = _cast_bits(np.int32(bits & np.int32(0x7FFFFF) | np.int32(0x3F800000)))
    return exponent * float32(0.6931471805599453) + compute_log1p(mantissa - float32(1))
