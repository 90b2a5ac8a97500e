"""Optimizers, schedulers, clipping and accumulation, against PyTorch's dense versions."""

from functools import partial
from pathlib import Path

import pytest
import torch
from pytorch_lightning import Callback
from torch.optim.lr_scheduler import OneCycleLR, ReduceLROnPlateau, StepLR

from tercet.data import GraphDataModule
from tercet.models import MODELS, DistMult, EmbeddingModel
from tercet.training import Loss, RowSGD
from tests.lightning.support import fit_model, make_model, make_trainer
from tests.support import make_random_graph

pytestmark = pytest.mark.filterwarnings("ignore")

EMBEDDING_MODELS = [name for name, cls in MODELS.items() if issubclass(cls, EmbeddingModel)]


def make_even_data(**arguments):
    """Five full batches per epoch, so that every optimizer takes the same steps."""
    negatives = {"count": 8, "side": "tail", "shared_by": 40}
    return GraphDataModule(make_random_graph(), 40, negatives, **arguments)


def assert_same_parameters(first, second, **tolerances):
    parameters = (dict(model.named_parameters()) for model in (first, second))
    torch.testing.assert_close(*parameters, **tolerances)


@pytest.mark.parametrize(
    "trainer_arguments",
    [
        {},
        {"accumulate_grad_batches": 2},
        {"gradient_clip_val": 0.05},
        {"gradient_clip_val": 0.002, "gradient_clip_algorithm": "value"},
    ],
    ids=str,
)
def test_row_sgd_equals_torch_sgd(trainer_arguments):
    def fit_with(optimizer_class, **arguments):
        options = {"optimizer": partial(optimizer_class, lr=1.0), "word_vectors": True}
        return fit_model(make_even_data(), options, **arguments)

    row_model = fit_with(RowSGD, **trainer_arguments)
    assert_same_parameters(row_model, fit_with(torch.optim.SGD, **trainer_arguments))
    if trainer_arguments:
        with pytest.raises(AssertionError):
            assert_same_parameters(row_model, fit_with(RowSGD))


def test_grouping_steps_changes_no_weight():
    grouped, single = (fit_model(make_even_data(steps_per_call=count)) for count in (32, 1))
    assert (grouped.trainer.global_step, single.trainer.global_step) == (3, 15)
    assert_same_parameters(grouped, single, rtol=0, atol=0)


@pytest.mark.parametrize("name", [*EMBEDDING_MODELS, "pair_mf", "drum", "neural_lp"])
def test_torch_optimizer_lowers_loss_of_every_model(name):
    data = GraphDataModule(make_random_graph(), 100, {"count": 8, "side": "both"})
    options = {"dim": 8} if "dim" in MODELS[name].Options.model_fields else {}
    losses = []
    for lr in (0.0, 0.02):
        torch.manual_seed(0)
        model = MODELS[name](data.graph, **options, optimizer=partial(torch.optim.AdamW, lr=lr))
        trainer = make_trainer(limit_val_batches=0)
        trainer.fit(model, datamodule=data)
        losses.append(trainer.callback_metrics["train/loss"])
    assert losses[1] < losses[0]


def test_torch_optimizer_keeps_constraint_and_frozen_rows():
    data = make_even_data()
    optimizer = partial(torch.optim.AdamW, lr=0.1, weight_decay=0.5)
    model = make_model(data.graph, constraint="unit", optimizer=optimizer)
    table = model.entities.table
    table.frozen_mask = torch.arange(len(table.weight)) % 2 == 0
    before = table.weight.detach().clone()
    make_trainer().fit(model, datamodule=data)
    assert torch.equal((table.weight == before).all(dim=1), table.frozen_mask)
    torch.testing.assert_close(table.weight.norm(dim=1), torch.ones(len(before)))


def test_table_without_requires_grad_is_not_trained():
    data = make_even_data()
    model, initial = make_model(data.graph), make_model(data.graph)
    model.entities.requires_grad_(False)
    make_trainer().fit(model, datamodule=data)
    assert torch.equal(model.entities.table.weight, initial.entities.table.weight)
    assert not torch.equal(model.per_relation["r"].weight, initial.per_relation["r"].weight)


def test_row_optimizer_follows_scheduler():
    scheduler = partial(StepLR, step_size=1, gamma=0.0)
    stopped = fit_model(make_even_data(), {"scheduler": scheduler})
    assert_same_parameters(stopped, fit_model(make_even_data(), max_epochs=1), rtol=0, atol=0)


def test_plateau_scheduler_monitors_selection_metric():
    scheduler = partial(ReduceLROnPlateau, mode="max", patience=0, threshold=10.0, factor=0.5)
    model = fit_model(make_even_data(), {"scheduler": scheduler})
    assert model.trainer.optimizers[0].param_groups[0]["lr"] == 0.1 / 4


def test_overridden_configure_optimizers_steps_scheduler_each_batch():
    class OneCycle(DistMult):
        def configure_optimizers(self):
            optimizer = torch.optim.Adam(self.parameters())
            scheduler = OneCycleLR(optimizer, 0.1, self.trainer.estimated_stepping_batches)
            return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    class LearningRates(Callback):
        def on_train_batch_start(self, trainer, *_):
            rates.append(trainer.optimizers[0].param_groups[0]["lr"])

    rates = []
    fit_model(make_even_data(), {"model_class": OneCycle}, callbacks=[LearningRates()])
    assert len(rates) == 15 and rates[0] < max(rates) > 100 * rates[-1]


@pytest.mark.parametrize("name", ["distmult", "rmen", "pair_mf"])
def test_loss_function_equals_builtin_loss(name):
    def compute_margin_loss(positive_scores, negative_scores):
        return (1 - positive_scores[:, None] + negative_scores).relu().mean(dim=1)

    arguments = {"model_class": MODELS[name], "dim": 8, "optimizer": partial(RowSGD, lr=0.1)}
    custom, builtin = (
        fit_model(make_even_data(), arguments | {"loss": loss}, max_epochs=1)
        for loss in (compute_margin_loss, Loss(name="margin"))
    )
    assert_same_parameters(custom, builtin, atol=1e-5, rtol=1e-4)


def test_fit_resumes_from_checkpoint_path():
    data, arguments = make_even_data(), {"dropout": 0.2, "lr_decay": 0.5}
    fit_model(data, arguments, max_epochs=2, enable_checkpointing=True, default_root_dir="first")
    (path,) = Path("first").rglob("*.ckpt")
    resumed = make_model(data.graph, **arguments)
    make_trainer(max_epochs=4).fit(resumed, datamodule=data, ckpt_path=path)
    assert_same_parameters(resumed, fit_model(data, arguments, max_epochs=4), rtol=0, atol=0)
