"""The integer key encoding that every graph index shares."""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray


class KeyEncoding(NamedTuple):
    """Packs (major, middle, minor) ids into one int64 that sorts as the tuple does.

    The methods accept integers, NumPy arrays and tensors.
    """

    middle_size: int
    minor_size: int

    def encode_ids(self, major: Any, middle: Any, minor: Any) -> Any:
        return self.encode_prefix(major, middle) + minor

    def encode_prefix(self, major: Any, middle: Any) -> Any:
        """The lowest key that starts with (`major`, `middle`)."""
        return (major * self.middle_size + middle) * self.minor_size

    def decode_major(self, keys: Any) -> Any:
        return keys // (self.middle_size * self.minor_size)

    def decode_middle(self, keys: Any) -> Any:
        return keys // self.minor_size % self.middle_size

    def decode_minor(self, keys: Any) -> Any:
        return keys % self.minor_size


def sort_unique_keys(keys: ndarray) -> ndarray:
    """Sort non-negative `keys` in place and return the distinct ones. Faster than `np.unique`."""
    keys.sort()
    return keys[np.diff(keys, prepend=-1) > 0]
