"""Tests that require a GPU. If one is available, the runs of the other tests also use it."""

import os
from contextlib import contextmanager
from copy import deepcopy
from functools import partial

import pytest
import torch
import torch.distributed as dist
from pytorch_lightning import Callback

import tercet
from tercet.common.errors import TercetError
from tercet.config.composition import list_choices
from tercet.config.settings import TrainerSettings
from tercet.data.module import GraphDataModule
from tercet.evaluation.classification import TripleClassification
from tercet.evaluation.link import LinkPrediction
from tercet.kernels import gpu, jit
from tercet.models import MODELS
from tercet.pipeline.trainer import build_trainer, silence_lightning
from tercet.results.file import read_results
from tercet.serving.checkpoint import load_checkpoint
from tercet.training import distributed
from tercet.training.losses import Loss
from tercet.training.negatives import NegativeSettings
from tercet.training.optimizer import ROW_OPTIMIZERS
from tests.devices import needs_gpu
from tests.models.test_formulas import EMBEDDING_MODELS, NEGATIVES_AND_LOSSES, SMALL_MODEL_OPTIONS
from tests.support import make_random_graph, run_script

pytestmark = [
    needs_gpu,
    pytest.mark.filterwarnings("ignore:Synchronization debug mode"),
]
GRAPH = make_random_graph(entities=60, relations=4, facts=1800)
LISTED_SETUP = (
    NegativeSettings(name="listed", count=4, shared_by=1, side="tail"),
    Loss(name="logistic"),
)
ALL_FEATURE_OPTIONS = {
    "dropout": 0.2,
    "l2": 0.01,
    "n3": 0.01,
    "relation_loss": 0.1,
    "word_vectors": True,
}


class SynchronizationGuard(Callback):
    """Raises on a GPU synchronization before an epoch's last batch, and counts CUDA graphs."""

    graph_count = 0

    def on_train_batch_start(self, trainer, model, batch, batch_index):
        assert trainer.num_training_batches > 2
        is_last_batch = batch_index + 1 == trainer.num_training_batches
        torch.cuda.set_sync_debug_mode("default" if is_last_batch else "error")

    def on_train_epoch_end(self, trainer, model):
        runner = model._cuda_graph_runner
        captures = runner.captures.values() if runner else []
        assert not any(capture.synchronizes for capture in captures)
        self.graph_count = sum(capture.graph is not None for capture in captures)

    def on_exception(self, *_):
        torch.cuda.set_sync_debug_mode("default")


@contextmanager
def forbid_synchronization():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.fixture(autouse=True)
def disable_numba(monkeypatch):
    monkeypatch.setattr(jit, "ENABLED", False)


def build_model(name, optimizer="adam", **options):
    torch.manual_seed(0)
    model = MODELS[name](GRAPH, dim=7, **SMALL_MODEL_OPTIONS.get(name, {}) | options)
    factory = partial(ROW_OPTIMIZERS[optimizer], lr=0.02, weight_decay=0.01)
    model.configure_training(optimizer=factory, lr_decay=0.5)
    return model


def fit_model(model, setup=NEGATIVES_AND_LOSSES[0], callbacks=(), **trainer_options):
    """Train for two epochs with the negatives and loss of `setup`; return the `state_dict`."""
    negatives, model.loss = setup
    data = GraphDataModule(GRAPH, 22, negatives, tasks=["link"])
    with silence_lightning():
        settings = TrainerSettings(max_epochs=2, progress=False, **trainer_options)
        build_trainer(settings, callbacks).fit(model, datamodule=data)
    return model.state_dict()


def assert_graph_replay_matches_eager(make_model, setup=NEGATIVES_AND_LOSSES[0], **trainer_options):
    weights = []
    for replayable in (False, True):
        model, guard = make_model(), SynchronizationGuard()
        model.replayable = replayable
        weights.append(fit_model(model, setup, [guard], **trainer_options))
        assert bool(guard.graph_count) == replayable
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize("name", EMBEDDING_MODELS)
def test_gpu_training_matches_cpu(name):
    setup = NEGATIVES_AND_LOSSES[1 + EMBEDDING_MODELS.index(name) % 4]
    models = [build_model(name, "sgd", word_vectors=True) for _ in range(2)]
    for model in models:
        model.entities.table.frozen_mask = torch.arange(len(GRAPH.entities)) % 3 == 0
    cpu_model, gpu_model = models
    weights = fit_model(cpu_model, setup, accelerator="cpu"), fit_model(gpu_model, setup)
    # Rounding can flip the sign in an L1 gradient, or the row that max pooling selects.
    torch.testing.assert_close(*weights, atol=5e-3, rtol=0)
    assert gpu_model.report.metrics == pytest.approx(cpu_model.report.metrics, rel=0.02, abs=0.02)


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
@pytest.mark.parametrize("name", EMBEDDING_MODELS)
def test_steps_do_not_synchronize_and_graph_replay_matches_eager(name, precision):
    options = ALL_FEATURE_OPTIONS if precision == "32-true" else {"reciprocal": True}
    assert_graph_replay_matches_eager(lambda: build_model(name, **options), precision=precision)


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad"])
@pytest.mark.parametrize(
    "setup", [*NEGATIVES_AND_LOSSES, LISTED_SETUP], ids=lambda setup: setup[0].name
)
def test_samplers_losses_and_frozen_rows_do_not_synchronize(setup, optimizer):
    def make_model():
        model = build_model("transe", optimizer, constraint="ball")
        model.entities.table.frozen_mask = torch.arange(len(GRAPH.entities), device="cuda") % 3 == 0
        return model

    assert_graph_replay_matches_eager(make_model, setup)


@pytest.mark.parametrize("name", [*EMBEDDING_MODELS, "frequency"])
def test_evaluation_updates_do_not_synchronize(name):
    model = (
        build_model(name, word_vectors=True) if name in EMBEDDING_MODELS else MODELS[name](GRAPH)
    )
    model.cuda()
    tasks = LinkPrediction(GRAPH, "test", 0.01, on_gpu=True), TripleClassification(GRAPH, "test")
    for task in tasks:
        task.start_evaluation(model)
        with torch.no_grad(), forbid_synchronization():
            for part_index in range(task.part_count):
                task.update(part_index)
        actual, expected = task.finish_evaluation(), task.run(deepcopy(model).cpu())
        assert actual.metrics == pytest.approx(expected.metrics, rel=1e-3, abs=5e-3)


def test_nccl_gathers_ids_and_rows(tmp_path):
    dist.init_process_group("nccl", f"file://{tmp_path}/store", world_size=1, rank=0)
    try:
        ids, rows = torch.tensor([3, -1, 3], device="cuda"), torch.randn(3, 2, device="cuda")
        (gathered_ids,) = distributed._gather_tensors(ids.view(torch.float32))
        assert torch.equal(gathered_ids.view(torch.int64), ids)
        torch.testing.assert_close(distributed._gather_tensors(rows.flatten()), [rows.flatten()])
    finally:
        dist.destroy_process_group()


def test_chunked_steps_support_graph_replay():
    def make_model():
        model = build_model("rmen", decoder_dropout=0.3)
        model.step_memory_mb = 1e-4
        return model

    assert_graph_replay_matches_eager(make_model)


def test_pytorch_backend_supports_graph_replay(monkeypatch):
    monkeypatch.setattr(gpu, "ENABLED", False)
    assert_graph_replay_matches_eager(lambda: build_model("rotate"))


def test_synchronizing_model_falls_back_to_eager_steps():
    class SynchronizingDistMult(MODELS["distmult"]):
        def query(self, anchor, w, side):
            return anchor * w.r / anchor.detach().abs().max().item()

    weights = []
    for replayable in (False, True):
        torch.manual_seed(0)
        model = SynchronizingDistMult(GRAPH, dim=7)
        model.replayable = replayable
        weights.append(fit_model(model))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_non_finite_loss_reports_same_step_as_cpu():
    messages = []
    for accelerator in ("cpu", "cuda"):
        model = build_model("distmult")
        model.per_relation["r"].weight.data[0] = torch.nan
        with pytest.raises(TercetError, match=r"NaN or infinite at step \d+ of epoch 1") as error:
            fit_model(model, accelerator=accelerator)
        messages.append(str(error.value))
    assert messages[0] == messages[1]


@pytest.mark.parametrize("name", list_choices("model"))
def test_checkpoint_scores_match_on_cpu_and_gpu(name, tmp_path):
    trainer = {"max_epochs": 2, "precision": "bf16-mixed"}
    run = tercet.train("demo", name, output=tmp_path, trainer=trainer)
    assert run.results["provenance"]["hardware"]["gpu"]
    model = load_checkpoint(run.checkpoint).model
    triples = model.graph.train[:200]
    expected = model.score_triples(triples)
    actual = model.cuda().score_triples(triples.cuda()).cpu()
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)


def test_gpu_run_evaluates_and_resumes_without_gpu(tmp_path):
    run = tercet.train("demo", output=tmp_path / "gpu", trainer={"max_epochs": 3})
    cpu_environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    run_script(
        "evaluate.py",
        f"checkpoint={run.checkpoint}",
        f"hydra.run.dir={tmp_path}/evaluated",
        env=cpu_environment,
    )
    evaluation_results = read_results(tmp_path / "evaluated")
    assert evaluation_results["provenance"]["hardware"]["gpu"] is None
    for metric in ("test/mrr", "test/accuracy"):
        assert evaluation_results["metrics"][metric] == pytest.approx(run.metrics[metric], abs=2e-3)
    overrides = f"resume={run.directory}/last.ckpt", "trainer.max_epochs=4"
    run_script("train.py", *overrides, f"hydra.run.dir={tmp_path}/resumed", env=cpu_environment)
    assert len(read_results(tmp_path / "resumed")["history"]) == 4
