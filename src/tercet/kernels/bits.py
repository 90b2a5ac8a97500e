"""Operations on 64-bit masks, for Numba loops."""

from typing import Any

import numba
from numpy import uint64

from tercet.kernels import jit

LANES = 64


@jit.serial
def make_bit(index: Any) -> uint64:
    return uint64(1) << uint64(index)


@jit.serial
def find_lowest_bit(word: uint64) -> int:
    """The index of the lowest set bit, or 64 if `word` is 0."""
    return count_bits(~word & (word - uint64(1)))


@numba.extending.intrinsic
def count_bits(_: Any, word: Any) -> Any:
    return numba.int64(numba.uint64), lambda _, builder, __, words: builder.ctpop(words[0])
