from itertools import product

import pandas as pd
import pytest
import torch

import tercet
from tercet.common import memory
from tercet.common.errors import TercetError
from tercet.config.composition import list_choices
from tercet.pipeline.run_directory import lock_output_directory
from tests.support import (
    assert_same_weights,
    get_demo_facts,
    load_results,
    load_weights,
    make_random_splits,
    write_splits,
)

TWO_EPOCHS = {"max_epochs": 2}
RANKING_METRICS = "mrr", "mr", "hits@1", "hits@3", "hits@10"
CLASSIFICATION_METRICS = "accuracy", "precision", "recall", "f1", "auc"


def test_run_directory_contains_results_and_checkpoints(demo_run):
    results = load_results(demo_run.directory)
    assert results["format"] == 1
    for split, metric in product(("val", "test"), (*RANKING_METRICS, *CLASSIFICATION_METRICS)):
        assert f"{split}/{metric}" in results["metrics"]
    for key in ("train_triples_per_s", "rank_queries_per_s", "wall_s", "peak_rss_mb"):
        assert results["cost"][key] > 0
    assert "generated from seed" in results["protocol"]["negatives"]["test"]
    assert results["per_relation"]["mother_of"].keys() >= {"test/mrr", "test/accuracy"}
    for name in ("best.ckpt", "last.ckpt"):
        checkpoint = torch.load(demo_run.directory / name, weights_only=True)
        assert checkpoint["config"] == results["config"]
        assert checkpoint["hashes"] == results["provenance"]["data_hashes"]


def test_early_stopping_tests_best_epoch_with_same_evaluator(tmp_path):
    splits = make_random_splits()
    data = write_splits(tmp_path / "data", splits | {"test": splits["valid"]})
    run = tercet.train(data, output=tmp_path / "run", trainer={"patience": 3})
    scores = [epoch["select/mrr"] for epoch in run.results["history"]]
    best_epoch = run.results["protocol"]["best_epoch"]
    assert len(scores) == best_epoch + 3
    assert run.metrics["test/mrr"] == scores[best_epoch - 1] == max(scores) != scores[-1]


def test_labelled_negatives_select_epoch_by_accuracy(tmp_path):
    negative_splits = {"valid_negatives": make_random_splits(seed=5)["valid"]}
    run = tercet.train(
        write_splits(tmp_path, make_random_splits() | negative_splits),
        output=tmp_path / "run",
        trainer=TWO_EPOCHS,
    )
    assert run.results["protocol"]["selected_by"] == "select/accuracy"
    assert "select/mrr" not in run.results["history"][0]


def test_seed_determines_metrics_and_weights(tmp_path):
    first_run, same_seed_run, other_seed_run = (
        tercet.train(
            "demo",
            "ntn",
            output=tmp_path / str(index),
            seed=seed,
            trainer=TWO_EPOCHS,
            entities="words",
        )
        for index, seed in enumerate([1, 1, 2])
    )
    assert first_run.metrics == same_seed_run.metrics != other_seed_run.metrics
    assert_same_weights(first_run.checkpoint, same_seed_run.checkpoint)


# The `listed` sampler needs a click log.
SAMPLERS = [name for name in list_choices("negatives") if name != "listed"]
COMBINATIONS = [
    *(
        {"loss": loss, "negatives": sampler}
        for loss, sampler in product(list_choices("loss"), SAMPLERS)
    ),
    {"optimizer": "adam"},
    {"options": {"trainer.precision": "bf16-mixed"}},
]


@pytest.mark.parametrize("model", ["complex", "transe"])
@pytest.mark.parametrize("arguments", COMBINATIONS, ids=str)
def test_every_loss_sampler_and_optimizer_learns(arguments, model, tmp_path):
    run = tercet.train("demo", model, output=tmp_path, trainer={"max_epochs": 12}, **arguments)
    assert run.metrics["test/hits@10"] > 0.3  # the frequency baseline gets 0.1


@pytest.mark.parametrize("model", ["transe", "ntn"])
def test_sgd_learns(model, tmp_path):
    run = tercet.train("demo", model, output=tmp_path, trainer={"max_epochs": 12}, optimizer="sgd")
    assert run.metrics["test/hits@10"] > 0.3


@pytest.mark.parametrize("model", ["ntn", "slm", "se", "sme_linear", "unstructured", "rotate"])
def test_bfloat16_loss_is_close_to_float32(model, tmp_path):
    losses = {}
    for precision in ("32-true", "bf16-mixed"):
        options = {"model.dim": 16, "trainer.max_epochs": 1, "trainer.precision": precision}
        run = tercet.train("demo", model, output=tmp_path / precision, options=options)
        losses[precision] = run.results["history"][0]["train/loss"]
    assert losses["32-true"] == pytest.approx(losses["bf16-mixed"], rel=0.05)


def test_nan_loss_stops_run_without_results(tmp_path):
    with pytest.raises(TercetError, match=r"complex became NaN or infinite at step \d+ of epoch 1"):
        tercet.train("demo", output=tmp_path, optimizer="sgd", options={"optimizer.lr": 1e30})
    assert not (tmp_path / "results.json").exists()


def test_insufficient_memory_is_reported_before_training(tmp_path, monkeypatch):
    with pytest.raises(TercetError, match="GB of memory"):
        tercet.train("demo", "rescal", output=tmp_path, options={"model.dim": 200_000})
    monkeypatch.setattr(memory, "get_free_bytes", lambda: 2**31)
    with pytest.raises(TercetError, match="Training complex needs"):
        tercet.train("demo", output=tmp_path, negatives={"count": 100_000, "shared_by": 1})
    assert not (tmp_path / "last.ckpt").exists()


def test_train_rejects_used_or_locked_output_directory(demo_run, tmp_path):
    original_files = {
        path: path.read_bytes() for path in demo_run.directory.rglob("*") if path.is_file()
    }
    with pytest.raises(TercetError, match="already holds a run"):
        tercet.train("demo", output=demo_run.directory)
    assert original_files == {
        path: path.read_bytes() for path in demo_run.directory.rglob("*") if path.is_file()
    }
    with lock_output_directory(tmp_path), pytest.raises(TercetError, match="Another run"):
        tercet.train("demo", output=tmp_path)


def test_data_frame_and_csv_file_give_same_metrics(tmp_path):
    table = pd.DataFrame(get_demo_facts(), columns=["Subject", "Predicate", "Object"])
    table.sample(frac=1).to_csv(tmp_path / "facts.csv")
    runs = [
        tercet.train(data, output=tmp_path / str(index), trainer=TWO_EPOCHS)
        for index, data in enumerate([table, tmp_path / "facts.csv"])
    ]
    assert runs[0].metrics == runs[1].metrics


def test_init_matches_embeddings_by_name(tmp_path):
    facts = get_demo_facts()
    source_run = tercet.train("demo", "transe", output=tmp_path / "a", trainer=TWO_EPOCHS)
    other_graph = pd.DataFrame([("Aaa", "aaa", "female"), *facts[500:]])
    frozen_options = {"optimizer.lr": 1e-12, "model.reciprocal": False, "model.constraint": "none"}
    run = tercet.train(
        other_graph,
        "transr",
        output=tmp_path / "b",
        init=source_run.checkpoint,
        trainer=TWO_EPOCHS,
        options=frozen_options,
    )
    assert run.model.entities != source_run.model.entities
    assert run.model.score(facts[500:600]) == pytest.approx(
        source_run.model.score(facts[500:600]), rel=1e-5
    )
    assert load_weights(run.checkpoint)["per_relation.M.weight"].shape[1:] == (100, 100)
    with pytest.raises(TercetError, match=r"Set model\.dim"):
        tercet.train(
            "demo",
            "transr",
            output=tmp_path / "c",
            init=source_run.checkpoint,
            options={"model.dim": 9},
        )
