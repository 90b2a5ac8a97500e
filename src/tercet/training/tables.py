"""Embedding tables whose gradient can be a list of rows, so that a step costs O(batch size)."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tercet.common.memory import require_memory
from tercet.kernels import gpu, rows
from tercet.kernels.keys import expand_ranges

Constraint = Literal["none", "ball", "unit"]

_CONSTRAINT_CODES = {"none": rows.UNCONSTRAINED, "ball": rows.BALL, "unit": rows.SPHERE}
# Up to this many gradient floats, a GPU pads the bags to avoid synchronizing on their sizes.
_MAX_PADDED_FLOATS = 2**27


class RowGradient(NamedTuple):
    """A sparse gradient. Ids may repeat, and on a GPU the id -1 marks a row to skip."""

    ids: Tensor  # [n]
    values: Tensor  # [n, width]


class Table(nn.Module):
    """`count` rows of one `shape`, initialized uniformly with standard deviation `std`.

    By default it behaves like `nn.Embedding`, and gradients accumulate in `weight.grad`. While
    `records_row_gradients` is set, they stay on the gathered rows until `take_gradient`.

    Args:
        mean: The mean of the initial values.
        constraint: The set onto which each row is projected after an update.
        diagonal: A value added along the diagonal of the last two dimensions.
    """

    def __init__(
        self,
        count: int,
        shape: Sequence[int],
        std: float,
        mean: Tensor | float = 0.0,
        constraint: Constraint = "none",
        diagonal: float = 0.0,
    ) -> None:
        super().__init__()
        require_memory(4 * count * prod(shape), "The model", "Lower model.dim.")
        self.shape, self.constraint = tuple(shape), _CONSTRAINT_CODES[constraint]
        # One generator per table makes each row's values independent of the row count.
        generator = np.random.default_rng(int(torch.randint(2**62, ())))
        values = torch.from_numpy(generator.random((count, *shape), np.float32))
        values.sub_(0.5).mul_(std * 12**0.5).add_(mean)
        if diagonal:
            values.diagonal(dim1=-2, dim2=-1).add_(diagonal)
        self.weight = nn.Parameter(values)
        self.frozen_mask: Tensor | None = None  # [count]: the rows that training must not change
        self.records_row_gradients = False
        self._reads: list[tuple[Tensor, Tensor]] = []  # ids, and the rows gathered for them
        self.assign_rows(slice(None), values)

    @torch.no_grad()
    def assign_rows(self, ids: Tensor | slice, values: Tensor) -> None:
        """Overwrite the rows `ids` with `values`, projected onto the constraint."""
        constrained = rows.constrain_rows(values.flatten(1), self.constraint)
        self.weight.data[ids] = constrained.view(values.shape).to(self.weight)

    def forward(self, ids: Tensor) -> Tensor:
        """ids [...] -> rows [..., *shape]."""
        flat_ids, weight = ids.reshape(-1), self.weight
        if not (self.records_row_gradients and weight.requires_grad and torch.is_grad_enabled()):
            return self._gather_rows(weight, flat_ids).view(*ids.shape, *self.shape)
        gathered = self._gather_rows(weight.detach(), flat_ids).view(*ids.shape, *self.shape)
        self._reads.append((flat_ids, gathered.requires_grad_()))
        return gathered

    def read_only_row(self) -> Tensor:
        """The row [1, 1, *shape] of a one-row table, without a copy."""
        weight = self.weight
        if not (weight.requires_grad and torch.is_grad_enabled()):
            return weight.detach().unsqueeze(0)
        if not self.records_row_gradients:
            return weight.unsqueeze(0)
        row = weight.detach().unsqueeze(0)
        self._reads.append((row.new_zeros(1, dtype=torch.int64), row.requires_grad_()))
        return row

    def take_gradient(self) -> RowGradient | None:
        """Return and clear the gradient since the last call, without that of frozen rows."""
        gradients = [
            RowGradient(ids, gathered.grad.reshape(ids.shape[0], -1))
            for ids, gathered in self._reads
            if gathered.grad is not None
        ]
        self._reads.clear()
        gradient = self._map_to_rows(_concatenate_gradients(gradients)) if gradients else None
        if (dense_gradient := self.weight.grad) is not None:
            self.weight.grad, values = None, dense_gradient.flatten(1)
            (ids,) = values.any(dim=1).nonzero(as_tuple=True)
            nonzero_rows = RowGradient(ids, values[ids])
            gradient = _concatenate_gradients([*filter(None, [gradient]), nonzero_rows])
        if gradient is None or self.frozen_mask is None:
            return gradient
        self.frozen_mask = self.frozen_mask.to(self.weight.device)
        return _drop_rows(gradient, self.frozen_mask[gradient.ids])

    @contextmanager
    def constrain_dense_update(self) -> Iterator[None]:
        """Apply the constraint and `frozen_mask` to the update that the block makes."""
        weight, frozen_mask = self.weight.detach(), self.frozen_mask
        frozen_rows = None if frozen_mask is None else weight[frozen_mask]
        yield
        if self.constraint != rows.UNCONSTRAINED:
            self.assign_rows(slice(None), weight)
        if frozen_rows is not None:
            weight[frozen_mask] = frozen_rows

    def _gather_rows(self, weight: Tensor, ids: Tensor) -> Tensor:
        return weight.index_select(0, ids)

    def _map_to_rows(self, gradient: RowGradient) -> RowGradient:
        """Convert a gradient by the ids of `forward` to one by rows of `weight`."""
        return gradient


def _concatenate_gradients(gradients: list[RowGradient]) -> RowGradient:
    if len(gradients) == 1:
        return gradients[0]
    ids, values = zip(*gradients, strict=True)
    return RowGradient(torch.cat(ids), torch.cat(values))


def _drop_rows(gradient: RowGradient, is_dropped: Tensor) -> RowGradient:
    if gpu.supports_tensor(gradient.values):  # boolean indexing would synchronize
        return RowGradient(gradient.ids.masked_fill(is_dropped, -1), gradient.values)
    return RowGradient(gradient.ids[~is_dropped], gradient.values[~is_dropped])


class BagTable(Table):
    """A table read through bags: id i gives the mean of the rows listed in `bags[i]`."""

    starts: Tensor  # [bags + 1]: offsets into `members`
    members: Tensor  # the row ids of all bags, concatenated

    def __init__(
        self, bags: Sequence[Sequence[int]], width: int, std: float, constraint: Constraint
    ) -> None:
        members = torch.tensor([member for bag in bags for member in bag])
        super().__init__(int(members.max()) + 1, (width,), std, constraint=constraint)
        self.register_buffer("members", members)
        self.register_buffer("starts", torch.tensor([0, *map(len, bags)]).cumsum(0))
        self.max_bag_size = max(map(len, bags))

    def _gather_rows(self, weight: Tensor, ids: Tensor) -> Tensor:
        if self._should_pad(ids):
            members, sizes = self._pad_bags(ids)
            return nn.functional.embedding_bag(
                members.clamp_min(0), weight, mode="sum", per_sample_weights=(members >= 0) / sizes
            )
        _, members, sizes = self._expand_bags(ids)
        offsets = sizes.cumsum(0) - sizes
        sums = nn.functional.embedding_bag(members, weight, offsets, mode="sum")
        return sums.div_(sizes.unsqueeze(1))

    def _map_to_rows(self, gradient: RowGradient) -> RowGradient:
        ids, values = gradient
        if self._should_pad(ids):
            members, sizes = self._pad_bags(ids)
            repeated = (values / sizes).repeat_interleave(self.max_bag_size, dim=0)
            return RowGradient(members.flatten(), repeated)
        bag_indices, members, sizes = self._expand_bags(ids)
        return RowGradient(members, (values / sizes.unsqueeze(1)).index_select(0, bag_indices))

    def _should_pad(self, ids: Tensor) -> bool:
        float_count = len(ids) * self.max_bag_size * self.shape[0]
        return gpu.supports_tensor(self.weight) and float_count <= _MAX_PADDED_FLOATS

    def _pad_bags(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        """The bags' members [n, max_bag_size], padded with -1, and their sizes [n, 1]."""
        starts, stops = self.starts[ids, None], self.starts[1:][ids, None]
        indices = starts + torch.arange(self.max_bag_size, device=ids.device)
        members = self.members[indices.minimum(stops - 1)]
        return members.masked_fill_(indices >= stops, -1), stops - starts

    def _expand_bags(self, ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each member's index into `ids` [m], the members [m], and the bags' sizes [n]."""
        starts, stops = self.starts.index_select(0, ids), self.starts.index_select(0, ids + 1)
        bag_indices, member_indices = expand_ranges(starts, stops)
        return bag_indices, self.members.index_select(0, member_indices), stops - starts


def list_tables(module: nn.Module) -> list[Table]:
    return [submodule for submodule in module.modules() if isinstance(submodule, Table)]
