import pytest
import torch
from torch import nn

from tercet.kernels.rows import ADAM, BALL, UNCONSTRAINED, UpdateParameters, update_rows
from tercet.training.optimizer import ROW_OPTIMIZERS
from tercet.training.tables import Table
from tests.support import make_row_optimizer

REFERENCE_OPTIMIZERS = {
    "sgd": lambda parameters: torch.optim.SGD(parameters, lr=0.1),
    "adagrad": lambda parameters: torch.optim.Adagrad(parameters, lr=0.1),
    "adam": lambda parameters: torch.optim.Adam(parameters, lr=0.1, eps=1e-10),
}


@pytest.mark.parametrize("constraint", ["none", "ball", "unit"])
@pytest.mark.parametrize("name", REFERENCE_OPTIMIZERS)
def test_row_updates_match_one_torch_optimizer_per_row(name, constraint, device):
    torch.manual_seed(0)
    table = Table(40, (2, 3), std=0.4, constraint=constraint).to(device)
    optimizer = make_row_optimizer(table, ROW_OPTIMIZERS[name], lr=0.1, weight_decay=0.2)
    rows = [row.detach().clone().requires_grad_() for row in table.weight]
    references = [REFERENCE_OPTIMIZERS[name]([row]) for row in rows]
    unused_row = table.weight[-1].clone()
    for _ in range(8):
        ids, grad_output = (
            torch.randint(39, (2, 15)).to(device),
            torch.randn(2, 15, 2, 3).to(device),
        )
        lookups = zip(ids, grad_output, strict=True)
        sum((table(lookup_ids) * gradient).sum() for lookup_ids, gradient in lookups).backward()
        optimizer.step()
        for row_id in ids.unique().tolist():
            rows[row_id].grad = grad_output[ids == row_id].sum(0)
            rows[row_id].data *= 1 - 0.1 * 0.2
            references[row_id].step()
            if constraint == "unit" or (constraint == "ball" and rows[row_id].norm() > 1):
                rows[row_id].data /= rows[row_id].norm().item()
    torch.testing.assert_close(table.weight, torch.stack(rows), atol=1e-5, rtol=1e-4)
    assert torch.equal(table.weight[-1], unused_row)


@pytest.mark.parametrize("name", REFERENCE_OPTIMIZERS)
def test_dense_parameter_updates_match_torch_optimizer(name, on_device):
    actual_layer, expected_layer = nn.Linear(4, 3, bias=False), nn.Linear(4, 3, bias=False)
    expected_layer.load_state_dict(actual_layer.state_dict())
    row_optimizer = make_row_optimizer(
        actual_layer, ROW_OPTIMIZERS[name], lr=0.2, matrix_lr_scale=0.5
    )
    optimizers = row_optimizer, REFERENCE_OPTIMIZERS[name](expected_layer.parameters())
    for inputs in torch.randn(5, 6, 4):
        for layer, optimizer in zip((actual_layer, expected_layer), optimizers, strict=True):
            optimizer.zero_grad()
            layer(inputs).square().mean().backward()
            optimizer.step()
    torch.testing.assert_close(actual_layer.state_dict(), expected_layer.state_dict())


@pytest.mark.parametrize(
    ("id_count", "width", "constraint"),
    [(9000, 3, UNCONSTRAINED), (700, 1100, UNCONSTRAINED), (700, 1100, BALL)],
)
def test_update_rows_handles_repeated_ids_and_wide_rows(id_count, width, constraint, on_device):
    torch.manual_seed(0)
    table = torch.randn(12, width)
    expected = table.double().requires_grad_()
    reference = torch.optim.Adam([expected], lr=0.1, eps=1e-10)
    moments, update_counts = torch.zeros(12, 2, width), torch.zeros(12, dtype=torch.int64)
    for _ in range(2):
        ids, gradients = torch.randint(12, (id_count,)), torch.randint(-8, 9, (id_count, width)) / 8
        update_rows(
            table,
            moments,
            update_counts,
            ids,
            gradients,
            UpdateParameters(ADAM, 0.1, 0.0, constraint),
        )
        expected.grad = torch.zeros_like(expected).index_add_(0, ids, gradients.double())
        reference.step()
        if constraint == BALL:
            expected.data /= expected.data.norm(dim=1, keepdim=True).clamp_min(1)
    torch.testing.assert_close(table, expected.float(), atol=1e-5, rtol=1e-4)
    assert update_counts.tolist() == [2] * 12
