"""Models under a plain Lightning Trainer, with Lightning's own callbacks and loggers."""

from copy import deepcopy
from dataclasses import replace
from functools import partial

import polars
import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from torch.utils.data import DataLoader, TensorDataset

import tercet
from tercet.common.paths import list_choices
from tercet.config.composition import compose_config
from tercet.data import GraphDataModule
from tercet.data.benchmarks import read_benchmark_config
from tercet.models import MODELS, DistMult, Frequency, Model, TransE
from tercet.training import RowAdagrad
from tests.lightning.support import fit_model, make_model, make_trainer
from tests.support import (
    decode_triples,
    get_demo_facts,
    make_frame,
    make_random_graph,
    make_random_splits,
    write_splits,
)

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("name", list_choices("model"))
def test_every_model_fits_tests_predicts_and_reloads(name):
    data = GraphDataModule(make_random_graph(), batch_size=64)
    options = {"dim": 8} if "dim" in MODELS[name].Options.model_fields else {}
    model = MODELS[name](data.graph, **options)
    checkpoint = ModelCheckpoint(monitor="val/mrr", mode="max")
    trainer = make_trainer(max_epochs=2, callbacks=[checkpoint], enable_checkpointing=True)
    trainer.fit(model, datamodule=data)
    assert model.is_calibrated

    (metrics,) = trainer.test(model, datamodule=data, ckpt_path="best")
    state = deepcopy(model.state_dict())
    trainer.validate(model, datamodule=data)
    assert trainer.test(model, datamodule=data) == [metrics]
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert {"test/mrr", "test/hits@10", "test/accuracy", "test/ece"} <= metrics.keys()

    loaded = MODELS[name].load_from_checkpoint(checkpoint.best_model_path)
    assert loaded.is_calibrated
    assert make_trainer().test(loaded, datamodule=data) == [metrics]
    scores = torch.cat(trainer.predict(model, datamodule=data))
    torch.testing.assert_close(loaded(data.graph.test).detach(), scores)
    names = decode_triples(data.graph, data.graph.test)
    assert tercet.load(checkpoint.best_model_path).score(names) == pytest.approx(
        scores.tolist(), abs=1e-5
    )


def test_best_checkpoint_gives_metrics_of_command_line(tmp_path):
    path = write_splits(tmp_path / "data", make_random_splits())
    data = GraphDataModule(path)
    options = {"model.dim": 16, "optimizer.lr": 2.0, "trainer.max_epochs": 6}
    run = tercet.train(
        path, "distmult", output="run", options=options, trainer={"accelerator": "cpu"}
    )
    assert run.results["protocol"]["best_epoch"] < 6  # so the best and the final weights differ
    model_options = {k: v for k, v in run.results["config"]["model"].items() if k != "name"}
    model = make_model(data.graph, **model_options, optimizer=partial(RowAdagrad, lr=2.0))
    checkpoint = ModelCheckpoint(monitor="val/mrr", mode="max")
    trainer = make_trainer(max_epochs=6, callbacks=[checkpoint], enable_checkpointing=True)
    trainer.fit(model, datamodule=data)
    (final_metrics,) = trainer.test(model, datamodule=data)
    (best_metrics,) = trainer.test(model, datamodule=data, ckpt_path="best")
    expected = {name: value for name, value in run.metrics.items() if name.startswith("test/")}
    assert best_metrics == pytest.approx(expected, rel=1e-6)
    assert final_metrics["test/mrr"] != best_metrics["test/mrr"]
    for loaded in (
        DistMult.load_from_checkpoint(run.checkpoint),
        make_model(data.graph, **model_options),
    ):
        ckpt_path = None if loaded.is_calibrated else run.checkpoint
        assert make_trainer().test(loaded, datamodule=data, ckpt_path=ckpt_path) == [best_metrics]


def test_uncalibrated_model_is_tested_with_validation_thresholds_and_stays_unchanged(data):
    fitted, unfitted = Frequency(data.graph), Frequency(data.graph)
    make_trainer().fit(fitted, datamodule=data)
    assert make_trainer().test(unfitted, data) == make_trainer().test(fitted, data)
    assert not unfitted.is_calibrated and not unfitted.thresholds.any()


def test_early_stopping_and_loggers_see_loss_metrics_and_learning_rate(data):
    early_stopping = EarlyStopping("val/accuracy", mode="max", patience=2, min_delta=1.0)
    callbacks = [early_stopping, LearningRateMonitor("epoch")]
    logger = CSVLogger(".")
    fit_model(data, {"lr_decay": 0.5}, max_epochs=50, callbacks=callbacks, logger=logger)
    table = polars.read_csv(f"{logger.log_dir}/metrics.csv")
    assert table["lr-RowAdagrad"].drop_nulls().to_list() == [0.1, 0.05, 0.025]
    losses, scores = (table[name].drop_nulls().to_list() for name in ("train/loss", "val/mrr"))
    assert losses == sorted(losses, reverse=True) and len(losses) == 3
    assert scores[-1] > scores[0]


def test_fast_dev_run_takes_one_step_and_profiler_sees_it(data):
    model, trainer = make_model(data.graph), make_trainer(fast_dev_run=True, profiler="simple")
    trainer.fit(model, datamodule=data)
    assert trainer.global_step == 1 and model.epoch_fact_count <= 2 * data.batch_size
    assert "training_step" in trainer.profiler.summary()
    assert trainer.test(model, datamodule=data)[0]["test/mrr"] < 0.2


def test_batch_limit_does_not_inflate_metrics(data):
    model = fit_model(data)
    assert make_trainer(limit_test_batches=1).test(model, data) == make_trainer().test(model, data)


@pytest.mark.parametrize("layout", ["tensor", "dataset", "columns"])
@pytest.mark.parametrize("name", ["distmult", "transr", "ntn"])
def test_dataloader_of_ids_trains_embedding_model(name, layout, data):
    def make_loader(triples, **options):
        datasets = {
            "tensor": triples,
            "dataset": TensorDataset(triples),
            "columns": TensorDataset(*triples.T),
        }
        return DataLoader(datasets[layout], batch_size=500, **options)

    graph = data.graph
    model = make_model(graph, MODELS[name], negatives={"count": 32})
    (before,) = make_trainer().test(model, make_loader(graph.test))
    trainer = make_trainer()
    trainer.fit(model, make_loader(graph.train, shuffle=True), make_loader(graph.valid))
    (after,) = trainer.test(model, make_loader(graph.test))
    assert after["test/mrr"] > 3 * before["test/mrr"] and trainer.global_step == 3 * 10
    assert [after] == make_trainer().test(model, datamodule=data)


def test_own_datamodule_trains_and_is_validated_on_its_triples(data):
    graph = data.graph

    class Triples(pl.LightningDataModule):
        def train_dataloader(self):
            return DataLoader(graph.train, batch_size=256, shuffle=True)

        def val_dataloader(self):
            return DataLoader(graph.valid[:1])

    trainer, model = make_trainer(), make_model(graph)
    trainer.fit(model, datamodule=Triples())
    assert float(trainer.callback_metrics["val/hits@10"]) in (0, 0.5, 1)
    assert trainer.test(model, datamodule=data)[0]["test/mrr"] > 0.1  # untrained: 0.02


@pytest.mark.parametrize(
    "batch", [torch.zeros(4, 2).long(), torch.zeros(4, 3), torch.full((4, 3), 10**6)]
)
def test_malformed_batch_raises_clear_error(batch, data):
    with pytest.raises(tercet.TercetError, match="A batch"):
        make_trainer().fit(make_model(data.graph), DataLoader(batch, batch_size=4))


def test_datamodule_of_another_graph_is_refused(data):
    with pytest.raises(tercet.TercetError, match="ids would not match"):
        make_trainer().fit(make_model(make_random_graph()), datamodule=data)


def test_checkpoint_of_another_graph_is_refused(data):
    fit_model(data, max_epochs=1).trainer.save_checkpoint("model.ckpt")
    renamed = GraphDataModule(replace(data.graph, entities=data.graph.entities[::-1]))
    with pytest.raises(tercet.TercetError, match="in ckpt_path differ"):
        make_trainer().test(make_model(renamed.graph), renamed, ckpt_path="model.ckpt")


def test_forward_gives_dense_gradients_for_rows_that_it_read(data):
    model, triples = make_model(data.graph), data.graph.train[:5]
    model(triples).sum().backward()
    touched_ids = model.entities.table.weight.grad.any(dim=1).nonzero()[:, 0]
    assert touched_ids.tolist() == triples[:, ::2].unique().tolist()


def test_unnamed_subclass_does_not_reload_as_its_parent(data):
    class Negated(DistMult):
        def query(self, anchor, w, side):
            return -anchor * w.r

    trainer, model = make_trainer(max_epochs=1), make_model(data.graph, Negated)
    trainer.fit(model, datamodule=data)
    trainer.save_checkpoint("model.ckpt")
    assert type(Model.load_from_checkpoint("model.ckpt")) is Negated
    with pytest.raises(tercet.TercetError, match="not TransE"):
        TransE.load_from_checkpoint("model.ckpt")


def test_datamodule_accepts_name_path_frame_and_graph(data):
    frame = make_frame(get_demo_facts())
    frame.write_csv("facts.csv")
    for source in (frame, "facts.csv", data.graph):
        assert GraphDataModule(source).graph.hashes == data.graph.hashes


def test_benchmark_configs_equal_those_that_hydra_composes():
    for name in list_choices("data"):
        composed = compose_config([f"data={name}", "model=frequency"])["data"]
        assert read_benchmark_config(name) == composed, name
