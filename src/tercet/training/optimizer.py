"""SGD, Adagrad and Adam that update only the rows that a step touched."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from tercet.kernels import rows
from tercet.training.distributed import exchange_row_gradients
from tercet.training.tables import RowGradient, Table


class RowOptimizer(torch.optim.Optimizer):
    """The base class of the row-wise optimizers, in which each row has its own state.

    Moments, weight decay and constraints are lazy: a row changes only in the steps that touch it.
    A parameter that is not the weight of a `Table` is updated whole.

    Args:
        params: Parameters or parameter groups, as for any PyTorch optimizer.
        lr: The learning rate. The default depends on the subclass.
        weight_decay: Decoupled weight decay.
        matrix_lr_scale: A factor on `lr` for the rows that are matrices or higher-order tensors.
    """

    method: ClassVar[int]  # the kernel's code, which is also the number of moments per weight
    default_lr: ClassVar[float]

    def __init__(
        self,
        params: Iterable[Any],
        lr: float | None = None,
        weight_decay: float = 0.0,
        matrix_lr_scale: float = 1.0,
    ) -> None:
        self.tables: dict[Tensor, Table] = {}
        self.is_sparse = False
        self.max_gradient_norm: float | None = None
        self.max_gradient_value: float | None = None
        defaults = {
            "lr": self.default_lr if lr is None else lr,
            "weight_decay": weight_decay,
            "matrix_lr_scale": matrix_lr_scale,
        }
        super().__init__(params, defaults)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        for weight in self.param_groups[-1]["params"]:
            row_count, width = _view_as_rows(weight).shape
            # NumPy requests huge pages, which makes random row access cheaper.
            moments = torch.from_numpy(np.zeros((row_count, self.method, width), np.float32))
            self.state[weight] = {
                "moments": moments.to(weight.device),
                "update_counts": torch.zeros(row_count, dtype=torch.int64, device=weight.device),
            }

    def attach_tables(self, tables: Iterable[Table], is_sparse: bool = True) -> None:
        """Apply the constraints of `tables`.

        With `is_sparse`, no dense gradient is built, and this optimizer averages the gradient rows
        across processes itself.
        """
        self.tables, self.is_sparse = {table.weight: table for table in tables}, is_sparse
        for weight, table in self.tables.items():
            table.records_row_gradients = is_sparse and weight in self.state

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        self.apply_gradients(self.take_gradients())
        return loss

    def take_gradients(self) -> list[RowGradient]:
        """Return and clear each parameter's gradient. An unused parameter gets zero rows."""
        gradients = []
        for _, weight in self._iterate_weights():
            gradient = None
            if table := self.tables.get(weight):
                gradient = table.take_gradient()
            elif weight.grad is not None:
                values, weight.grad = _view_as_rows(weight.grad), None
                gradient = RowGradient(torch.arange(len(values), device=values.device), values)
            if gradient is None:
                no_ids = self.state[weight]["update_counts"][:0]
                gradient = RowGradient(no_ids, _view_as_rows(weight)[:0])
            gradients.append(gradient)
        return gradients

    def apply_gradients(self, gradients: list[RowGradient]) -> None:
        if self.is_sparse:
            gradients = exchange_row_gradients(gradients)
        if self.max_gradient_norm or self.max_gradient_value:
            gradients = self._clip_gradients(gradients)
        for (group, weight), (ids, values) in zip(self._iterate_weights(), gradients, strict=True):
            table, state = self.tables.get(weight), self.state[weight]
            is_matrix = len(table.shape if table else weight.shape) > 1
            parameters = rows.UpdateParameters(
                self.method,
                float(group["lr"]) * (group["matrix_lr_scale"] if is_matrix else 1.0),
                float(group["weight_decay"]),
                table.constraint if table else rows.UNCONSTRAINED,
            )
            moments, update_counts = state["moments"], state["update_counts"]
            rows.update_rows(_view_as_rows(weight), moments, update_counts, ids, values, parameters)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Copy the state in place. The inherited method would cast `update_counts` to float."""
        for group, stored_group in zip(self.param_groups, state_dict["param_groups"], strict=True):
            group.update({key: value for key, value in stored_group.items() if key != "params"})
        for index, (_, weight) in enumerate(self._iterate_weights()):
            for name, tensor in self.state[weight].items():
                tensor.copy_(state_dict["state"][index][name])

    def _iterate_weights(self) -> Iterator[tuple[dict[str, Any], Tensor]]:
        return ((group, weight) for group in self.param_groups for weight in group["params"])

    def _clip_gradients(self, gradients: list[RowGradient]) -> list[RowGradient]:
        """Clip as `clip_grad_value_` and `clip_grad_norm_` would clip the dense gradients."""
        gradients = [_sum_repeated_rows(gradient) for gradient in gradients]
        all_values = [gradient.values for gradient in gradients]
        if limit := self.max_gradient_value:
            for values in all_values:
                values.clamp_(-limit, limit)
        if limit := self.max_gradient_norm:
            scale = (limit / (torch.nn.utils.get_total_norm(all_values) + 1e-6)).clamp_max(1)
            for values in all_values:
                values.mul_(scale)
        return gradients


class RowSGD(RowOptimizer):
    """Plain SGD. The loss is a mean over the batch, so the default learning rate is high."""

    method, default_lr = rows.SGD, 5.0


class RowAdagrad(RowOptimizer):
    """Adagrad, the default optimizer."""

    method, default_lr = rows.ADAGRAD, 0.1


class RowAdam(RowOptimizer):
    """Adam, with the bias correction counted per row."""

    method, default_lr = rows.ADAM, 0.01


ROW_OPTIMIZERS: dict[str, type[RowOptimizer]] = {
    "sgd": RowSGD,
    "adagrad": RowAdagrad,
    "adam": RowAdam,
}


def _sum_repeated_rows(gradient: RowGradient) -> RowGradient:
    is_row = gradient.ids >= 0
    ids, inverse = gradient.ids[is_row].unique(return_inverse=True)
    sums = gradient.values.new_zeros(len(ids), gradient.values.shape[1])
    return RowGradient(ids, sums.index_put_((inverse,), gradient.values[is_row], accumulate=True))


def _view_as_rows(weight: Tensor) -> Tensor:
    weight = weight.detach()
    return weight.flatten(1) if weight.dim() > 1 else weight.view(1, -1)
