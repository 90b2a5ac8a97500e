"""Classes that Tercet has never seen plug in by `_target_`, and never from a checkpoint."""

from pathlib import Path

import polars as pl
import pytest
import torch
import yaml

import tercet
from tercet.config.composition import compose_config
from tercet.config.resuming import build_resume_config
from tercet.pipeline.train import run_training
from tests.config import plugins
from tests.support import assert_same_weights, load_results, run_script

PLUGINS = plugins.__name__
SMALL = ["model=distmult", "model.dim=8", "trainer.max_epochs=2", "trainer.accelerator=cpu"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train_with(*overrides, output="run"):
    run_training(compose_config([*SMALL, *overrides]), Path(output))
    return load_results(Path(output))


def read_events():
    return set(Path("events.txt").read_text().splitlines())


def test_command_line_uses_all_plugged_in_classes_and_writes_hydra_files():
    overrides = [
        *SMALL,
        *(f"model._target_={PLUGINS}.ScaledModel", "+model.scale=2"),
        *(f"loss._target_={PLUGINS}.SquaredHingeLoss", "loss.margin=3", "+loss.power=2"),
        *(f"negatives._target_={PLUGINS}.LowIdSampler", "+negatives.limit=5"),
        *(f"optimizer._target_={PLUGINS}.SignSGD", "optimizer.lr=0.02"),
        f"scheduler._target_={PLUGINS}.HalvingScheduler",
        f"+callbacks.spy._target_={PLUGINS}.BatchSpy",
        *(f"logger._target_={PLUGINS}.EventLogger", "+logger.prefix=logged"),
        "+trainer.gradient_clip_val=7",
    ]
    run_script("train.py", *overrides, "hydra.run.dir=run")
    assert read_events() >= {
        *("loss 3 2", "max negative 4", "lr 0.02", "lr 0.01", "clip 7", "logged seed 0"),
        *("logged train/loss", "logged val/mrr", "logged test/mrr", "logged test/accuracy"),
    }
    model = tercet.load("run/best.ckpt").model
    assert (type(model).__name__, model.options.scale) == ("ScaledModel", 2)
    assert yaml.safe_load(Path("run/.hydra/overrides.yaml").read_text()) == overrides
    config = yaml.safe_load(Path("run/.hydra/config.yaml").read_text())
    assert config == load_results(Path("run"))["config"]
    assert "runtime" in yaml.safe_load(Path("run/.hydra/hydra.yaml").read_text())["hydra"]
    log = Path("run/train.log").read_text()
    assert "A line from the callback." in log and "Held out" in log and "hits@10" in log


def test_config_files_with_only_a_target_plug_in():
    for group, text in {
        "model": f"_target_: {PLUGINS}.ScaledModel\ndim: 4",
        "optimizer": "_target_: torch.optim.RMSprop\n_partial_: true\nlr: 0.01\nmomentum: 0.5",
        "data": f"_target_: {PLUGINS}.GeneratedData\nentity_count: 30",
        "logger": "first: {_target_: pytorch_lightning.loggers.CSVLogger, name: a}",
    }.items():
        Path("conf", group).mkdir(parents=True)
        Path("conf", group, "mine.yaml").write_text(text)
    groups = "model=mine", "optimizer=mine", "data=mine", "logger=mine"
    run_script(
        "train.py", "--config-dir=conf", *groups, "trainer.max_epochs=2", "hydra.run.dir=run"
    )
    assert read_events() == {"generated data"} and Path("run/a/version_0/metrics.csv").exists()
    (optimizer_state,) = torch.load("run/last.ckpt")["optimizer_states"]
    assert optimizer_state["param_groups"][0]["momentum"] == 0.5
    assert len(tercet.load("run/best.ckpt").entities) == 30

    evaluate = "evaluate.py", "checkpoint=run/best.ckpt", f"imports=[{PLUGINS}]"
    assert "never imported" in run_script(*evaluate, check=False).stderr
    data = f"data._target_={PLUGINS}.GeneratedData", "+data.entity_count=30"
    run_script(*evaluate, *data, "hydra.run.dir=again")
    metrics = load_results(Path("again"))["metrics"]
    assert metrics and metrics.items() <= load_results(Path("run"))["metrics"].items()


def test_datamodule_subclass_gets_configured_graph():
    results = train_with(f"data._target_={PLUGINS}.HalfData", "data.batch_size=100")
    fact_count = len(tercet.load("run/best.ckpt").model.graph.train)
    assert read_events() == {f"half of {fact_count} by 100"}
    assert results["history"][0]["train/triples"] == (fact_count + 1) // 2


def test_builtin_groups_write_their_files():
    callbacks = "callbacks=[lr_monitor,model_checkpoint,early_stopping]"
    monitor = "callbacks.model_checkpoint.monitor=val/accuracy"
    results = train_with("logger=csv", "scheduler=cosine", callbacks, monitor)
    table = pl.read_csv("run/csv/version_0/metrics.csv")
    assert table["lr-RowAdagrad"].drop_nulls().to_list() == pytest.approx([0.2, 0.1])
    assert table["test/mrr"].drop_nulls()[-1] == results["metrics"]["test/mrr"]
    (path,) = Path("run").rglob("epoch=*.ckpt")
    assert tercet.load(path).model.is_calibrated
    train_with("logger=tensorboard", output="board")
    event_bytes = b"".join(map(Path.read_bytes, Path("board/tensorboard").rglob("events.*")))
    assert b"train/loss" in event_bytes and b"test/mrr" in event_bytes


def test_torch_optimizer_and_scheduler_resume_from_their_names():
    groups = "optimizer=adamw", "scheduler=step", "scheduler.step_size=2"
    train_with(*groups, "trainer.max_epochs=4", output="uninterrupted")
    train_with(*groups, "trainer.max_epochs=1", output="first")
    overrides = ["resume=first/last.ckpt", "trainer.max_epochs=4"]
    run_training(build_resume_config(compose_config(overrides), overrides), Path("resumed"))
    assert_same_weights("resumed/last.ckpt", "uninterrupted/last.ckpt")


PAYLOAD = {"_target_": "trap.Trap"}


@pytest.mark.parametrize(
    ("group", "entries", "is_refused"),
    [
        *((group, PAYLOAD, False) for group in ("model", "logger")),
        ("callbacks", {"trap": PAYLOAD}, True),
        *(
            (group, PAYLOAD, True)
            for group in ("data", "loss", "negatives", "optimizer", "scheduler")
        ),
        ("optimizer", {"name": "adamw", "_target_": "torch.optim.AdamW", "eps": PAYLOAD}, True),
        ("trainer", {"plugins": [PAYLOAD]}, True),
    ],
)
def test_target_in_checkpoint_is_never_imported(group, entries, is_refused, demo_run):
    Path("trap.py").write_text("import pathlib\npathlib.Path('imported').touch()\n")
    content = torch.load(demo_run.checkpoint.with_name("last.ckpt"))
    content["config"][group] |= entries
    torch.save(content, "last.ckpt")
    tercet.load("last.ckpt")
    run_script("evaluate.py", "checkpoint=last.ckpt")
    process = run_script("train.py", "resume=last.ckpt", "trainer.max_epochs=16", check=False)
    assert bool(process.returncode) == is_refused == ("never imported" in process.stderr)
    assert not Path("imported").exists()
