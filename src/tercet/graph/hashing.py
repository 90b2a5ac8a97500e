"""64-bit hashes of facts that depend only on their names.

Splits and checkpoints rely on these values, so they must never change. BLAKE2b and SplitMix64 are
fixed algorithms, unlike the hashes of Python and Polars.
"""

from hashlib import blake2b

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tercet.graph.graph import Graph


def hash_facts(graph: Graph, triples: Tensor) -> Tensor:
    """Map `triples` [n, 3], in the ids of `graph`, to int64 hashes [n]."""
    entity_hashes, relation_hashes = _hash_names(graph.entities), _hash_names(graph.relations)
    heads, relations, tails = triples.numpy().T
    hashes = _mix_bits(entity_hashes[heads])
    hashes = _mix_bits(hashes ^ relation_hashes[relations])
    hashes = _mix_bits(hashes ^ entity_hashes[tails])
    return torch.from_numpy(hashes.view(np.int64))


def map_to_unit_interval(hashes: Tensor, seed: int) -> ndarray:
    """Map `hashes` [n] to uniform float64 values [n] in [0, 1), independent between seeds."""
    seed_hash = _mix_bits(np.array([seed], np.uint64))
    mixed = _mix_bits(hashes.numpy().view(np.uint64) ^ seed_hash)
    values: ndarray = (mixed >> 11) * 2.0**-53
    return values


def _hash_names(names: list[str]) -> ndarray:
    digests = b"".join([blake2b(name.encode(), digest_size=8).digest() for name in names])
    return np.frombuffer(digests, "<u8")


def _mix_bits(values: ndarray) -> ndarray:
    """One SplitMix64 step on each of the uint64 `values`."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values ^= values >> shift
        values *= np.uint64(multiplier)
    values ^= values >> 31
    return values
