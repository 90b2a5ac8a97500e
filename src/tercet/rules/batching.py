"""Splitting work by key, so that each thread job serves one relation."""

import numpy as np
from numpy import ndarray


def split_by_key(indices: ndarray, keys: ndarray) -> list[ndarray]:
    """Split `indices` wherever `keys[indices]` changes."""
    return np.split(indices, np.flatnonzero(np.diff(keys[indices])) + 1) if len(indices) else []


def split_into_jobs(indices: ndarray, keys: ndarray, max_size: int) -> list[ndarray]:
    """As `split_by_key`, with each group divided further into chunks of at most `max_size`."""
    return [
        group[start : start + max_size]
        for group in split_by_key(indices, keys)
        for start in range(0, len(group), max_size)
    ]
