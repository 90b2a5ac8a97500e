import os
import resource
import signal

import pytest
import torch

import tercet
from tercet.common.errors import TercetError
from tercet.config.composition import compose_config, flatten_config
from tercet.config.resuming import build_resume_config
from tercet.serving.checkpoint import load_checkpoint, save_checkpoint
from tests.support import (
    ScriptProcess,
    assert_same_weights,
    count_saved_epochs,
    load_results,
    make_random_splits,
    run_script,
    write_splits,
)

OPTIONS = {"model.dropout": 0.3, "model.dim": 16, "optimizer.lr_decay": 0.99, "data.batch_size": 50}


def train_ntn(data, output_directory, max_epochs, **settings):
    options = OPTIONS | {"trainer.max_epochs": max_epochs} | settings.pop("options", {})
    return tercet.train(
        data, "ntn", output=output_directory, optimizer="adam", options=options, **settings
    )


@pytest.fixture
def data(tmp_path):
    return write_splits(tmp_path / "data", make_random_splits())


def test_resume_at_every_epoch_preserves_best_weights_and_early_stopping(data, tmp_path):
    options = {"trainer.patience": 3}
    uninterrupted_run = train_ntn(data, tmp_path / "uninterrupted", 50, options=options)
    last_checkpoint, stop_epoch = None, len(uninterrupted_run.results["history"])
    assert stop_epoch < 50
    for max_epochs in range(1, stop_epoch + 3):
        run = train_ntn(
            data, tmp_path / str(max_epochs), max_epochs, resume=last_checkpoint, options=options
        )
        last_checkpoint = run.directory / "last.ckpt"
    assert (run.metrics, len(run.results["history"])) == (uninterrupted_run.metrics, stop_epoch)
    for name in ("best.ckpt", "last.ckpt"):
        assert_same_weights(run.directory / name, uninterrupted_run.directory / name)


def test_resume_in_new_directory_marks_finished_run_as_superseded(data, tmp_path, capsys):
    first_run = train_ntn(data, tmp_path / "first", 1)
    original_bytes = first_run.checkpoint.read_bytes()
    second_run = train_ntn(data, tmp_path / "second", 2, resume=first_run.directory / "last.ckpt")
    assert first_run.checkpoint.read_bytes() == original_bytes
    assert (first_run.directory / "superseded_by.txt").read_text() == f"{second_run.directory}\n"
    capsys.readouterr()
    tercet.load(first_run.checkpoint)
    assert f"superseded by {second_run.checkpoint}" in capsys.readouterr().err
    train_ntn(data, first_run.directory, 3, resume=first_run.directory / "last.ckpt")
    tercet.load(first_run.checkpoint)
    assert "superseded by" not in capsys.readouterr().err


def test_resume_in_new_directory_renames_best_checkpoint_of_unfinished_run(data, tmp_path):
    first_run = train_ntn(data, tmp_path / "first", 1)
    original_bytes = first_run.checkpoint.read_bytes()
    (first_run.directory / "results.json").unlink()  # as if it was stopped while testing
    train_ntn(data, tmp_path / "second", 2, resume=first_run.directory / "last.ckpt")
    assert not first_run.checkpoint.exists()
    assert (first_run.directory / "superseded.ckpt").read_bytes() == original_bytes


def test_resume_rejects_changed_config_or_data(data, tmp_path):
    last_checkpoint = train_ntn(data, tmp_path / "first", 2).directory / "last.ckpt"
    with pytest.raises(TercetError, match=r"(?s)model\.dim: was 16, now 8.*seed: was 0, now 1"):
        train_ntn(
            data, tmp_path / "next", 3, resume=last_checkpoint, seed=1, options={"model.dim": 8}
        )
    with pytest.raises(TercetError, match="2 epochs are already done"):
        train_ntn(data, tmp_path / "next", 1, resume=last_checkpoint)
    with pytest.raises(TercetError, match=r"Resume from last\.ckpt"):
        train_ntn(data, tmp_path / "next", 3, resume=last_checkpoint.with_name("best.ckpt"))
    moved_directory = data.rename(tmp_path / "moved")
    assert (
        len(
            train_ntn(moved_directory, last_checkpoint.parent, 3, resume=last_checkpoint).results[
                "history"
            ]
        )
        == 3
    )
    write_splits(moved_directory, {"valid": make_random_splits()["valid"][1:]})
    with pytest.raises(TercetError, match="hashes of valid differ"):
        train_ntn(moved_directory, tmp_path / "next", 4, resume=last_checkpoint)


def test_options_missing_from_checkpoint_get_default_values(data, tmp_path):
    last_checkpoint = train_ntn(data, tmp_path / "first", 1).directory / "last.ckpt"
    content = torch.load(last_checkpoint)
    full_config = flatten_config(content["config"])
    for group, option in (("data", "split_seed"), ("model", "n3"), ("optimizer", "weight_decay")):
        del content["config"][group][option]
    for group in ("rules", "inject"):
        content["config"].pop(group, None)
    torch.save(content, last_checkpoint)
    assert (
        len(train_ntn(data, tmp_path / "second", 2, resume=last_checkpoint).results["history"]) == 2
    )
    with pytest.raises(TercetError, match=r"model\.n3: was 0\.0, now 0\.5"):
        train_ntn(data, tmp_path / "third", 2, resume=last_checkpoint, options={"model.n3": 0.5})
    overrides = [f"resume={last_checkpoint}", "trainer=ddp"]
    resume_config = build_resume_config(compose_config(overrides), overrides)
    assert flatten_config(resume_config) == full_config | {
        "resume": str(last_checkpoint),
        "trainer.devices": 2,
    }


@pytest.fixture(scope="module")
def uninterrupted_run(tmp_path_factory):
    options = {"trainer.max_epochs": 8, "trainer.patience": None, "model.dropout": 0.2}
    return tercet.train("demo", output=tmp_path_factory.mktemp("uninterrupted"), options=options)


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_interrupted_process_resumes_to_same_weights(signal_number, uninterrupted_run, tmp_path):
    last_checkpoint = tmp_path / "run/last.ckpt"
    options = ["trainer.max_epochs=8", "trainer.patience=null", "model.dropout=0.2"]
    script = ScriptProcess(
        "train.py", *options, f"hydra.run.dir={last_checkpoint.parent}", stalls=True
    )
    script.wait_until(lambda: count_saved_epochs(last_checkpoint) >= 2)
    os.kill(script.process.pid, signal_number)
    process = script.wait()
    assert process.returncode != 0
    assert "Traceback" not in process.stderr
    assert not (last_checkpoint.parent / "results.json").exists()
    run_script("train.py", f"resume={last_checkpoint}", f"hydra.run.dir={last_checkpoint.parent}")
    assert load_results(last_checkpoint.parent)["metrics"] == uninterrupted_run.metrics
    assert_same_weights(last_checkpoint, uninterrupted_run.directory / "last.ckpt")


def test_failed_write_preserves_previous_checkpoint(demo_run, tmp_path):
    checkpoint, path = load_checkpoint(demo_run.checkpoint), tmp_path / "last.ckpt"
    save_checkpoint(path, checkpoint.model)
    original_bytes, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(original_bytes) // 2, limits[1]))
    try:
        with pytest.raises(TercetError, match=r"Cannot write .*last\.ckpt: File too large"):
            save_checkpoint(path, checkpoint.model)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [original_bytes]
