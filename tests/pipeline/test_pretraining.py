import shutil

import pytest

import tercet
from tercet.common import fingerprints
from tercet.common.errors import TercetError
from tercet.pipeline import tasks
from tests.support import ROOT, assert_same_weights, make_random_splits, write_splits


def test_pretraining_is_cached_and_matches_standalone_run(tmp_path, capsys):
    data = write_splits(tmp_path / "data", make_random_splits(seed=5))
    options = {"model.dim": 8, "trainer.max_epochs": 1}
    run = tercet.train(data, "rmen", output=tmp_path / "a", options=options)
    assert "Training transe first" in capsys.readouterr().err
    tercet.train(data, "rmen", output=tmp_path / "b", options=options | {"model.heads": 1})
    assert "Training transe first" not in capsys.readouterr().err
    transe_run = tercet.train(data, "transe", output=tmp_path / "c", options={"model.dim": 8})
    assert {name: run.metrics[f"start/{name}"] for name in transe_run.metrics} == transe_run.metrics
    init_run = tercet.train(
        data, "rmen", output=tmp_path / "d", options=options, init=transe_run.checkpoint
    )
    assert_same_weights(run.checkpoint, init_run.checkpoint)
    resumed_run = tercet.train(
        data, "rmen", output=tmp_path / "e", options=options, resume=run.directory / "last.ckpt"
    )
    assert resumed_run.metrics == run.metrics
    with pytest.raises(TercetError, match="pretrain=frequency: choose one of"):
        tercet.train(data, "rmen", output=tmp_path / "f", pretrain="frequency")


def test_source_change_invalidates_pretraining_cache(tmp_path, capsys, monkeypatch):
    package_directory = shutil.copytree(
        ROOT / "src/tercet", tmp_path / "tercet", ignore=lambda *_: ["__pycache__"]
    )
    monkeypatch.setattr(
        fingerprints, "__file__", str(package_directory / "common" / "fingerprints.py")
    )
    data, was_pretrained = write_splits(tmp_path / "data", make_random_splits(seed=6)), []
    for run_index, appended_text in enumerate(["", "", "# edited\n"]):
        with (package_directory / "models/embedding/distance.py").open("a") as source:
            source.write(appended_text)
        options = {"model.dim": 4, "trainer.max_epochs": 1, "pretrain": "transe"}
        tercet.train(data, "distmult", output=tmp_path / str(run_index), options=options)
        was_pretrained.append("Training transe first" in capsys.readouterr().err)
    assert was_pretrained == [True, False, True]


def test_expensive_ranking_is_opt_in_and_prints_estimate(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(tasks, "_MAX_COSTLY_PAIRS", 100)
    data = write_splits(tmp_path / "data", make_random_splits())
    options = {"pretrain": None, "trainer.max_epochs": 1}
    run = tercet.train(data, "rmen", output=tmp_path / "a", options=options)
    assert "test/mrr" not in run.metrics
    assert run.results["protocol"]["selected_by"] == "select/accuracy"
    run = tercet.train(data, "rmen", output=tmp_path / "b", options=options, tasks=["link"])
    assert "test/mrr" in run.metrics
    assert "Ranking 80 validation and test queries" in capsys.readouterr().err
