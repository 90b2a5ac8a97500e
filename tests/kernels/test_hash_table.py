import numpy as np
import pytest

from tercet.kernels.hash_table import find_hash_indices


@pytest.mark.parametrize("distinct_count", [1, 2, 7, 1000])
@pytest.mark.parametrize("shift", [0, 40], ids=["uniform", "equal_low_bits"])
def test_indices_match_a_dictionary(distinct_count, shift):
    rng = np.random.default_rng(distinct_count)
    random_hashes = rng.integers(2**64, size=distinct_count, dtype=np.uint64) << np.uint64(shift)
    extreme_hashes = np.array([0, 2**64 - 1], np.uint64)  # the latter has the empty slot's bits
    distinct_hashes = rng.permutation(np.union1d(random_hashes, extreme_hashes))
    hashes = rng.choice(distinct_hashes, 5000)

    index_by_hash = {value: index for index, value in enumerate(distinct_hashes.tolist())}
    expected = [index_by_hash[value] for value in hashes.tolist()]
    assert find_hash_indices(distinct_hashes, hashes).tolist() == expected
