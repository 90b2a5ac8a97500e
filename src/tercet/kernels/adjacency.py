"""The edges of a graph as module buffers, for `propagation` on any device."""

import torch
from numpy import ndarray
from torch import Tensor, nn

from tercet.kernels.key_encoding import KeyEncoding
from tercet.kernels.keys import expand_ranges


def find_key_indices(sorted_keys: Tensor, query_keys: Tensor) -> Tensor:
    """The index of each of `query_keys` in `sorted_keys`, or -1 if it is absent."""
    indices = torch.searchsorted(sorted_keys, query_keys).clamp_max(len(sorted_keys) - 1)
    return torch.where(sorted_keys[indices] == query_keys, indices, -1)


class Adjacency(nn.Module):
    """Edges sorted by (source, operator, target). A run is the edges of one (source, operator).

    An operator is a directed relation, so k ^ 1 is the inverse of k. The last operator is the
    identity, which has a self-loop on every entity.
    """

    keys: Tensor  # [edges]
    targets: Tensor  # [edges]
    run_operators: Tensor  # [runs]
    run_edges: Tensor  # [runs + 1]: the first edge of each run
    entity_runs: Tensor  # [entities + 1]: the first run of each entity

    def __init__(self, starts: Tensor, operators: Tensor, targets: Tensor, stay: int) -> None:
        """Add the identity operator, with id `stay`, to a CSR graph.

        `starts` [entities + 1] holds each entity's offset into `operators` and `targets` [edges],
        which must be sorted by (operator, target) within an entity.
        """
        super().__init__()
        self.entity_count, self.operator_count = len(starts) - 1, stay + 1
        self.identity_operator = stay
        self._encoding = KeyEncoding(self.operator_count, self.entity_count)
        keys = self._build_keys(starts, operators, targets)
        runs, run_sizes = (keys // self.entity_count).unique_consecutive(return_counts=True)
        lowest_runs = torch.arange(self.entity_count + 1) * self.operator_count
        buffers = {
            "keys": keys,
            "targets": self._encoding.decode_minor(keys).int(),
            "run_operators": (runs % self.operator_count).int(),
            "run_edges": nn.functional.pad(run_sizes.cumsum(0), (1, 0)).int(),
            "entity_runs": torch.searchsorted(runs, lowest_runs, out_int32=True),
        }
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor, persistent=False)

    def _build_keys(self, starts: Tensor, operators: Tensor, targets: Tensor) -> Tensor:
        """Sorted keys: each entity's edges, followed by its identity self-loop."""
        entities, encode_ids = torch.arange(self.entity_count), self._encoding.encode_ids
        sources = entities.repeat_interleave(starts.diff())
        keys = torch.empty(len(targets) + self.entity_count, dtype=torch.int64)
        keys[torch.arange(len(targets)) + sources] = encode_ids(sources, operators, targets)
        keys[starts[1:] + entities] = encode_ids(entities, self.identity_operator, entities)
        return keys

    def invert_operators(self, operators: Tensor) -> Tensor:
        return (operators ^ 1).clamp_max(self.identity_operator)

    def find_edge_pairs(self, sources: Tensor, operators: Tensor, targets: Tensor) -> Tensor:
        """[n, 2]: the index of each edge and of its inverse, or -1 if it is absent."""
        forward_keys = self._encoding.encode_ids(sources, operators, targets)
        inverse_keys = self._encoding.encode_ids(targets, operators ^ 1, sources)
        return find_key_indices(self.keys, torch.stack([forward_keys, inverse_keys], dim=1))

    def find_run_ranges(self, sources: Tensor, operators: Tensor) -> Tensor:
        """[n, 2]: the range [start, stop) of edge indices of each (source, operator)."""
        prefixes = self._encoding.encode_prefix(sources, operators)
        return torch.searchsorted(
            self.keys, torch.stack([prefixes, prefixes + self.entity_count], 1)
        )

    def list_runs(self, sources: Tensor) -> tuple[Tensor, Tensor]:
        """For each run that leaves `sources`: the index into `sources`, and the run index."""
        return expand_ranges(self.entity_runs[sources].long(), self.entity_runs[sources + 1].long())

    def list_edges(self, sources: Tensor, masked_edges: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For each edge that leaves `sources` [n]: the index into `sources`, operator and target.

        `masked_edges` [n, 2] holds the edge indices to omit for each source.
        """
        starts = self.run_edges[self.entity_runs[sources]].long()
        stops = self.run_edges[self.entity_runs[sources + 1]].long()
        source_indices, edge_indices = expand_ranges(starts, stops)
        is_unmasked = (edge_indices[:, None] != masked_edges[source_indices]).all(1)
        unmasked = is_unmasked.nonzero().squeeze(1)
        keys, encoding = self.keys[edge_indices[unmasked]], self._encoding
        return source_indices[unmasked], encoding.decode_middle(keys), encoding.decode_minor(keys)

    def get_numpy_arrays(self) -> tuple[ndarray, ...]:
        """The CSR buffers as uint32, so that Numba omits its check for negative indices."""
        buffers = self.entity_runs, self.run_edges, self.run_operators, self.targets
        return tuple(buffer.numpy().view("uint32") for buffer in buffers)
