"""Training steps on PyTorch's `meta` device, which needs no GPU.

Meta tensors have no data, so a step fails there if it would synchronize with a GPU to read one.
"""

from contextlib import nullcontext

import pytest
import torch

from tercet.common.clock import ActiveClock
from tercet.config.composition import compose_config, list_choices
from tercet.config.settings import RunSettings
from tercet.models import MODELS
from tercet.models.path.base import PathModel
from tercet.pipeline.initialization import build_model
from tercet.pipeline.injection import assign_rules
from tercet.pipeline.preparation import prepare_graph
from tests.support import make_epoch_loader, make_row_optimizer

META = torch.device("meta")
# The size of a path model's step depends on the entities that its queries reach.
OVERRIDES = [
    f"model={name}"
    for name in list_choices("model")
    if MODELS[name].trainable and not issubclass(MODELS[name], PathModel)
] + [
    "model=ntn inject=joint rules=typed",
    "model=complex inject=joint rules=typed inject.corrupt=relation loss=logistic",
    "model=pair_mf inject=joint rules=typed",
    "model=transe inject=pre rules=typed negatives=typed optimizer=adam",
    "model=distmult negatives=all model.relation_loss=0.1",
]


@pytest.fixture(autouse=True)
def disable_autocast(monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())


def run_meta_steps(overrides):
    """Run two training steps, and return the row gradients of the second."""
    settings = RunSettings.parse(compose_config([*overrides.split(), "model.dim=8"]))
    graph = prepare_graph(settings.data, settings.reads_descriptions)
    model = build_model(graph, settings, ranks_all=False)
    model.plan_run(ActiveClock(), ["link"])
    assign_rules(model, settings.rules, settings.data)
    model.to(META)
    optimizer = make_row_optimizer(model, model.optimizer_factory)
    loader = make_epoch_loader(graph, settings.negatives, 64, model.by_relation, META)
    for batch in next(iter(loader))[:2]:
        model.compute_step_loss(batch).backward()
        optimizer.apply_gradients(gradients := optimizer.take_gradients())
    return gradients


@pytest.mark.parametrize("overrides", OVERRIDES)
def test_training_step_does_not_synchronize(overrides):
    gradients = run_meta_steps(overrides)
    assert any(len(ids) for ids, _ in gradients)
    assert all(ids.is_meta and rows.is_meta for ids, rows in gradients)


def test_synchronizing_step_fails_on_meta_device(monkeypatch):
    def query(self, anchor, w, side):
        return anchor * w.r / anchor.max().item()

    monkeypatch.setattr(MODELS["distmult"], "query", query)
    with pytest.raises(RuntimeError, match="meta"):
        run_meta_steps("model=distmult")
