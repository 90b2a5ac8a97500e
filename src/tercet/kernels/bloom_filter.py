"""A Bloom filter that precedes a binary search in sorted keys, for lookups that mostly miss."""

import numpy as np
from numpy import ndarray, uint64
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from tercet.kernels import jit
from tercet.kernels.keys import find_predecessors

_MAX_KEYS_PER_WORD = 6  # gives a false positive rate of about 2%
_filters_by_keys = WeakTensorKeyDictionary()


def get_filter(keys: Tensor) -> ndarray:
    """The filter's 64-bit words, cached for the lifetime of `keys`, which must not change."""
    if (words := _filters_by_keys.get(keys)) is None:
        word_count = 2 ** (len(keys) // _MAX_KEYS_PER_WORD).bit_length()
        words = _filters_by_keys[keys] = np.zeros(word_count, uint64)
        jit.call_kernel(_insert_keys, words, keys)
    return words


@jit.serial
def _insert_keys(words: ndarray, keys: ndarray) -> None:
    for key in keys:
        index, bits = _hash_key(words, key)
        words[index] |= bits


@jit.serial_without_refcount
def _hash_key(words: ndarray, key: int) -> tuple[uint64, uint64]:
    """The index of the word for `key`, and a mask of its three bits in that word."""
    hashed, one, mask = uint64(key) * uint64(0x9E3779B97F4A7C15), uint64(1), uint64(63)
    bits = one << (hashed >> uint64(58)) | one << (hashed >> uint64(52) & mask)
    return (
        hashed >> uint64(18) & uint64(len(words) - 1),
        bits | one << (hashed >> uint64(46) & mask),
    )


@jit.serial
def find_known_pairs(
    sorted_keys: ndarray, words: ndarray, base_keys: ndarray, candidates: ndarray
) -> ndarray:
    """[B, N]: whether each sum of `base_keys` [B] and `candidates` [N] is in `sorted_keys`."""
    is_known = np.empty((len(base_keys), len(candidates)), np.bool_)
    # No branches, so that the cache misses overlap.
    for row in range(len(base_keys)):
        for column in range(len(candidates)):
            index, bits = _hash_key(words, base_keys[row] + candidates[column])
            is_known[row, column] = words[index] & bits == bits
    # Remove the false positives.
    rows, columns = is_known.nonzero()
    query_keys = np.empty(len(rows), np.int64)
    for i in range(len(rows)):
        query_keys[i] = base_keys[rows[i]] + candidates[columns[i]]
    for i, index in enumerate(find_predecessors(sorted_keys, query_keys + 1)):
        is_known[rows[i], columns[i]] = sorted_keys[index] == query_keys[i]
    return is_known
