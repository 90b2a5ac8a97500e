"""Data-parallel training that exchanges gradient rows instead of whole tables."""

from collections.abc import Iterable
from typing import Any

import torch
import torch.distributed as dist
from pytorch_lightning.strategies import DDPStrategy
from torch import Tensor

from tercet.training.tables import RowGradient


class RowExchangeStrategy(DDPStrategy):
    """DDP without its gradient reducer and buffer broadcasts, whose cost grows with the tables."""

    def __init__(self) -> None:
        # None lets Lightning choose by device, which for CUDA is NCCL even where it is missing.
        super().__init__(process_group_backend=None if dist.is_nccl_available() else "gloo")

    def configure_ddp(self) -> None:
        assert self.model is not None
        for weight in self.model.parameters():
            dist.broadcast(weight.data, src=0)

    def pre_backward(self, closure_loss: Any) -> None:
        pass


def exchange_row_gradients(gradients: list[RowGradient]) -> list[RowGradient]:
    """Concatenate all processes' gradients in rank order, scaled so that they sum to the mean.

    It takes two dense all-gathers, which gloo and NCCL both support: the counts, then the rows.
    """
    if not dist.is_initialized() or (world_size := dist.get_world_size()) == 1:
        return gradients
    ids, values = zip(*gradients, strict=True)
    widths = [tensor.shape[1] for tensor in values]
    row_counts = _gather_tensors(torch.tensor(list(map(len, ids)), device=ids[0].device))
    # A message holds every parameter's ids, each reinterpreted as two floats, and then the values.
    section_sizes = [
        [2 * count for count in counts]
        + [count * width for count, width in zip(counts, widths, strict=True)]
        for counts in torch.stack(row_counts).tolist()
    ]
    message_sizes = list(map(sum, section_sizes))
    padding = values[0].new_zeros(max(1, *message_sizes) - message_sizes[dist.get_rank()])
    message = torch.cat([torch.cat(ids).view(torch.float32), *map(Tensor.flatten, values), padding])
    sections_by_rank = [
        received[: sum(sizes)].split(sizes)
        for received, sizes in zip(_gather_tensors(message), section_sizes, strict=True)
    ]
    sections = [torch.cat(parts) for parts in zip(*sections_by_rank, strict=True)]
    id_sections, value_sections = sections[: len(ids)], sections[len(ids) :]
    return [
        RowGradient(id_bits.view(torch.int64), flat_values.div_(world_size).view(-1, width))
        for id_bits, flat_values, width in zip(id_sections, value_sections, widths, strict=True)
    ]


def average_dense_gradients(parameters: Iterable[Tensor]) -> None:
    """Replace each `grad` by its mean over the processes, where a missing one counts as zero."""
    for parameter in parameters:
        if parameter.requires_grad:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            dist.all_reduce(parameter.grad.div_(dist.get_world_size()))


def _gather_tensors(tensor: Tensor) -> list[Tensor]:
    gathered = [torch.empty_like(tensor) for _ in range(dist.get_world_size())]
    dist.all_gather(gathered, tensor)
    return gathered
