"""train.py and evaluate.py as real processes."""

import os
import subprocess
import sys

import pytest

import tercet
from tercet.common.errors import TercetError
from tercet.pipeline.evaluate import run_evaluation
from tests.support import (
    assert_same_weights,
    load_results,
    make_random_splits,
    run_script,
    write_splits,
)


def test_train_then_evaluate_with_moved_data(tmp_path):
    data_directory = write_splits(tmp_path / "São Paulo (1)", make_random_splits())
    process = run_script(
        "train.py",
        "data=folder",
        f"data.path={data_directory.name}",
        "trainer.max_epochs=2",
        cwd=tmp_path,
    )
    (run_directory,) = tmp_path.glob("outputs/*/*")
    assert "hits@10" in process.stdout
    assert len(process.stdout.splitlines()) < 16
    assert "Training" in process.stderr
    assert "warn" not in process.stderr.lower()
    assert "lightning" not in process.stderr.lower()
    moved_directory = data_directory.rename(tmp_path / "007")
    run_script(
        "evaluate.py",
        f"checkpoint={run_directory / 'best.ckpt'}",
        f"data.path={moved_directory.name}",
        "hydra.run.dir=evaluated",
        cwd=tmp_path,
    )
    metrics = load_results(run_directory)["metrics"]
    expected = {name: value for name, value in metrics.items() if name.startswith("test/")}
    assert load_results(tmp_path / "evaluated")["metrics"] == expected


def test_evaluate_rejects_changed_data(tmp_path):
    data_directory = write_splits(tmp_path / "data", make_random_splits())
    run = tercet.train(data_directory, output=tmp_path / "run", trainer={"max_epochs": 1})
    write_splits(data_directory, {"test": make_random_splits()["test"][1:]})
    options = {"checkpoint": run.checkpoint, "imports": [], "tasks": None}
    options |= {group: {} for group in ("data", "evaluation", "trainer", "logger")}
    with pytest.raises(TercetError, match="hashes of test differ"):
        run_evaluation(options, tmp_path / "evaluated")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model=nope", "Could not find 'model/nope'"),
        ("model.dimm=5", "model.dimm"),
        ("data=folder data.path=.", "train.tsv, line 2: expected 3"),
    ],
)
def test_error_exits_with_message_and_no_traceback(arguments, message, tmp_path):
    (tmp_path / "train.tsv").write_text("a\tr\tb\nc\tr\nb\tr\tc\n")
    process = run_script("train.py", *arguments.split(), check=False, cwd=tmp_path)
    assert process.returncode == 1
    assert message in process.stderr
    assert "Traceback" not in process.stderr


def test_freshly_compiled_and_cached_kernels_give_same_weights(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    for name in ("compiling", "cached"):
        options = "model=transe", "trainer.max_epochs=2", f"hydra.run.dir={tmp_path / name}"
        run_script("train.py", *options, env=environment)
    assert_same_weights(tmp_path / "compiling/last.ckpt", tmp_path / "cached/last.ckpt")


def test_ablation_sweep_pretrains_once(tmp_path):
    write_splits(tmp_path / "data", make_random_splits(seed=7))
    options = "data=folder", "data.path=data", "trainer.max_epochs=1", "hydra.sweep.dir=sweep"
    process = run_script("train.py", "sweep=rmen_ablations", *options, cwd=tmp_path)
    models = [load_results(tmp_path / f"sweep/{job}")["config"]["model"] for job in range(3)]
    flags = [(model["name"], model["positions"], model["memory"]) for model in models]
    assert flags == [("rmen", True, True), ("rmen", False, True), ("rmen", True, False)]
    assert process.stderr.count("Training transe first") == 1


def test_peak_rss_excludes_parent_process():
    allocation = b"x" * 2**28
    program = "from tercet.common.memory import get_peak_rss_mb; print(get_peak_rss_mb())"
    assert float(subprocess.check_output([sys.executable, "-c", program])) < len(allocation) / 2**21
