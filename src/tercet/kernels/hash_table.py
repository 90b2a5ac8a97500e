"""Maps 64-bit hashes to their indices, several times faster than a DataFrame join."""

import numpy as np
from numpy import ndarray

from tercet.kernels import jit

_EMPTY = -1


def find_hash_indices(distinct_hashes: ndarray, hashes: ndarray) -> ndarray:
    """The index [n] in `distinct_hashes` [m] of each of `hashes` [n], which must all occur there.

    Both arrays are uint64, with uniformly distributed low bits.
    """
    slot_count = 2 ** int(2 * len(distinct_hashes)).bit_length()  # at most half are used
    table = np.full((slot_count, 2), _EMPTY, np.int64)  # hash and index, in one cache line
    indices = np.empty(len(hashes), np.uint32)
    jit.call_kernel(_insert_hashes, table, distinct_hashes.view(np.int64))
    jit.call_kernel(_look_up_hashes, table, hashes.view(np.int64), indices)
    return indices


@jit.serial
def _insert_hashes(table: ndarray, hashes: ndarray) -> None:
    mask = len(table) - 1
    for index, value in enumerate(hashes):
        slot = value & mask
        while table[slot, 1] != _EMPTY:
            slot = (slot + 1) & mask
        table[slot, 0], table[slot, 1] = value, index


@jit.parallel
def _look_up_hashes(table: ndarray, hashes: ndarray, indices: ndarray) -> None:
    mask = len(table) - 1
    for row in jit.prange(len(hashes)):
        slot = hashes[row] & mask
        while table[slot, 0] != hashes[row] and table[slot, 1] != _EMPTY:
            slot = (slot + 1) & mask
        indices[row] = table[slot, 1]
