"""Distributed training and evaluation in real processes, with the gloo backend."""

import os
import pickle
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from copy import deepcopy

import psutil
import pytest
import torch
import torch.distributed as dist
from pytorch_lightning import Callback

import tercet
from benchmarks.processes import measure_step_traffic
from tercet.common.errors import TercetError
from tercet.config.composition import apply_values, compose_config, flatten_config, list_choices
from tercet.config.settings import RunSettings, TrainerSettings
from tercet.models import MODELS, EmbeddingModel
from tercet.pipeline import fitting, train
from tercet.pipeline.evaluate import run_evaluation
from tercet.pipeline.initialization import build_model
from tercet.pipeline.tasks import build_data_module
from tercet.pipeline.trainer import build_trainer, launch_job
from tercet.reports.report import build_report
from tercet.training import RowSGD
from tercet.training.distributed import exchange_row_gradients
from tests.support import (
    ROOT,
    ScriptProcess,
    assert_same_weights,
    count_saved_epochs,
    load_results,
    make_epoch_loader,
    make_random_graph,
    make_random_splits,
    make_row_optimizer,
    write_splits,
)

TWO_PROCESS_SETTINGS = TrainerSettings(accelerator="cpu", devices=2, max_epochs=1, progress=False)
TWO_PROCESS_OPTIONS = {
    "trainer.accelerator": "cpu",
    "trainer.devices": 2,
    "trainer.progress": False,
}


def evaluate_run(run_directory, output_directory, devices):
    """Evaluate the best.ckpt of `run_directory` in `devices` processes; return the metrics."""
    trainer = TWO_PROCESS_SETTINGS.model_dump() | {"devices": devices}
    options = {
        "checkpoint": run_directory / "best.ckpt",
        "imports": [],
        "tasks": None,
        "trainer": trainer,
    }
    run_evaluation(options | {"data": {}, "evaluation": {}, "logger": {}}, output_directory)
    return load_results(output_directory)["metrics"]


def make_small_config(name, data):
    config = compose_config(
        [f"model={name}", "data=folder"], TWO_PROCESS_OPTIONS | {"data.path": str(data)}
    )
    values = {"trainer.max_epochs": 2, "data.batch_size": 32, "pretrain": None}
    values |= {"evaluation.memory_mb": 0.002}  # several tiles, split unevenly between ranks
    small_options = {"model.dim": 8, "rules.effort": 0.01}
    values |= {key: value for key, value in small_options.items() if key in flatten_config(config)}
    return apply_values(
        config, values | {"entities.words": issubclass(MODELS[name], EmbeddingModel)}
    )


class WeightRecorder(Callback):
    """Records this rank's `state_dict` at the end of each epoch."""

    def __init__(self):
        self.state_dicts = []

    def on_train_epoch_end(self, trainer, model):
        self.state_dicts.append(deepcopy(model.state_dict()))


def train_all_configs(configs, output_directory):
    """Train all `configs` in the current ranks, because a launch takes longer than a run."""
    recorder, replicas = WeightRecorder(), {}
    fitting.build_callbacks = lambda _: [recorder]
    # A job that launches its ranks is pickled, so test that this one can be.
    train.launch_job = lambda *job: launch_job(*pickle.loads(pickle.dumps(job)))
    for name, config in configs.items():
        print(name, flush=True)  # for a failure's captured output
        recorder.state_dicts = replicas[name] = []
        train.run_training(config, output_directory / name)
    torch.save(replicas, output_directory / f"replicas{dist.get_rank()}.pt")


def test_replicas_stay_equal_and_single_process_evaluation_matches(tmp_path):
    data = write_splits(tmp_path / "data", make_random_splits())
    configs = {name: make_small_config(name, data) for name in list_choices("model")}
    launch_job(TWO_PROCESS_SETTINGS, train_all_configs, configs, tmp_path)
    replicas, other_replicas = (torch.load(tmp_path / f"replicas{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(replicas, other_replicas, rtol=0, atol=0)
    for name, config in configs.items():
        if MODELS[config["model"]["name"]].trainable:
            first_epoch, *_, last_epoch = replicas[name]
            assert any(not last_epoch[key].equal(first_epoch[key]) for key in first_epoch), name
        metrics = load_results(tmp_path / name)["metrics"]
        test_metrics = {key: value for key, value in metrics.items() if key.startswith("test/")}
        assert evaluate_run(tmp_path / name, tmp_path / f"{name}-one", 1) == test_metrics, name
    assert len(build_report([tmp_path]).sections) == 1  # all runs have the same test protocol


def test_single_process_checkpoint_gives_same_metrics_on_two_processes(demo_run, tmp_path):
    assert evaluate_run(demo_run.directory, tmp_path, 2).items() <= demo_run.metrics.items()


def test_quality_matches_one_process(demo_run, tmp_path):
    run = tercet.train(output=tmp_path, options=TWO_PROCESS_OPTIONS | {"trainer.max_epochs": 15})
    assert run.results["provenance"]["hardware"]["processes"] == 2
    assert run.metrics["test/mrr"] == pytest.approx(demo_run.metrics["test/mrr"], abs=0.06)


def build_model_and_data(seed):
    overrides = "model=distmult optimizer=sgd model.dim=8 model.dropout=0 data.batch_size=32"
    settings = RunSettings.parse(compose_config(overrides.split()))
    graph = make_random_graph()
    model = build_model(graph, settings.model_copy(update={"seed": seed}), ranks_all=True)
    return model, build_data_module(graph, settings)


def fit_with_rank_seed(output_directory):
    model, data = build_model_and_data(seed=dist.get_rank())
    build_trainer(TWO_PROCESS_SETTINGS).fit(model, datamodule=data)
    torch.save(list(model.parameters()), output_directory / f"{dist.get_rank()}.pt")


def test_ranks_start_from_rank_zero_weights_and_apply_mean_gradient(tmp_path):
    launch_job(TWO_PROCESS_SETTINGS, fit_with_rank_seed, tmp_path)
    model, data = build_model_and_data(seed=0)
    optimizer = make_row_optimizer(model, RowSGD)
    shards = (
        make_epoch_loader(data.graph, data.negatives, 32, rank=rank, world_size=2)
        for rank in (0, 1)
    )
    steps = ([batch for group in shard for batch in group] for shard in shards)
    for first_batch, second_batch in zip(*steps, strict=True):
        assert not torch.equal(first_batch.anchors, second_batch.anchors)
        assert not torch.equal(first_batch.negatives, second_batch.negatives)
        loss_sum = model.compute_batch_loss(first_batch) + model.compute_batch_loss(second_batch)
        (loss_sum / 2).backward()
        optimizer.step()
    for rank in (0, 1):
        torch.testing.assert_close(list(model.parameters()), torch.load(tmp_path / f"{rank}.pt"))


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's count of bytes written")
def test_step_traffic_is_independent_of_entity_count():
    small, large = (measure_step_traffic(count, "model.dim=16") for count in (2_000, 20_000))
    min_entity_row_count = 2 * 512 + 8 * 10
    assert min_entity_row_count * 16 * 4 < large.sent_bytes < large.weight_bytes / 5
    assert large.sent_bytes == pytest.approx(small.sent_bytes, rel=0.25)


def make_row_gradients(rank, step):
    generator = torch.Generator().manual_seed(100 * step + rank)
    counts = torch.randint(0, 1 + 4 * (step % 5), (3,), generator=generator).tolist()
    return [
        (
            torch.randint(2**40, (count,), generator=generator),
            torch.randn(count, width, generator=generator),
        )
        for count, width in zip(counts, (1, 7, 4), strict=True)
    ]


def exchange_uneven_rows():
    world_size = dist.get_world_size()
    for step in range(20):
        gradients_by_rank = [make_row_gradients(rank, step) for rank in range(world_size)]
        expected = []
        for table_gradients in zip(*gradients_by_rank, strict=True):
            ids, rows = zip(*table_gradients, strict=True)
            expected.append((torch.cat(ids), torch.cat(rows) / world_size))
        actual = exchange_row_gradients(make_row_gradients(dist.get_rank(), step))
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_three_ranks_exchange_uneven_row_counts():
    launch_job(TWO_PROCESS_SETTINGS.model_copy(update={"devices": 3}), exchange_uneven_rows)


def raise_on_second_rank(error):
    if dist.get_rank() == 1:
        raise error
    dist.barrier()


@pytest.mark.parametrize("error", [TercetError("Rank 1 failed."), KeyError("Rank 1 failed.")])
def test_launch_job_reports_first_failure(error):
    with pytest.raises(TercetError, match="Rank 1 failed"):
        launch_job(TWO_PROCESS_SETTINGS, raise_on_second_rank, error)


LONG_RUN_OPTIONS = {
    "trainer.max_epochs": 8,
    "trainer.patience": None,
    "model.dim": 8,
    "model.dropout": 0.2,
}
LONG_RUN_OVERRIDES = [
    f"{key}={'null' if value is None else value}"
    for key, value in (LONG_RUN_OPTIONS | TWO_PROCESS_OPTIONS).items()
]


@pytest.fixture(scope="module")
def uninterrupted_run(tmp_path_factory):
    return tercet.train(
        output=tmp_path_factory.mktemp("uninterrupted"),
        options=LONG_RUN_OPTIONS | TWO_PROCESS_OPTIONS,
    )


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("killed_process", ["rank", "parent"])
def test_sigkill_ends_all_processes_and_run_resumes(
    killed_process, uninterrupted_run, tmp_path, monkeypatch
):
    last_checkpoint = tmp_path / "last.ckpt"
    script = ScriptProcess(
        "train.py", *LONG_RUN_OVERRIDES, f"hydra.run.dir={tmp_path}", stalls=True
    )
    script.wait_until(lambda: count_saved_epochs(last_checkpoint) >= 2)
    parent = psutil.Process(script.process.pid)
    forked_ranks = [rank for server in parent.children() for rank in server.children()]
    ranks = forked_ranks or parent.children()[-2:]
    assert len(ranks) == 2
    (ranks[1] if killed_process == "rank" else parent).kill()
    process = script.wait()
    assert process.returncode != 0
    assert killed_process == "parent" or "was killed by signal 9" in process.stderr
    assert "Traceback" not in process.stderr
    deadline = time.monotonic() + 120
    while any(map(is_alive, ranks)):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert not (tmp_path / "results.json").exists()
    # Resume in a Slurm allocation with one task, which must not be treated as a rank.
    for name, value in {"NTASKS": 1, "PROCID": 0, "LOCALID": 0, "JOB_NAME": "job"}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    resumed_run = tercet.train(
        output=tmp_path, resume=last_checkpoint, options=LONG_RUN_OPTIONS | TWO_PROCESS_OPTIONS
    )
    assert resumed_run.metrics == uninterrupted_run.metrics
    assert_same_weights(last_checkpoint, uninterrupted_run.directory / "last.ckpt")


def test_two_nodes_under_torchrun_match_two_local_processes(uninterrupted_run, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server_socket:
        port = server_socket.getsockname()[1]
    torchrun = f"-m torch.distributed.run --nnodes=2 --master-addr=127.0.0.1 --master-port={port}"
    options = [*LONG_RUN_OVERRIDES, "trainer.devices=1", "trainer.num_nodes=2"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    with ExitStack() as stack:
        nodes = []
        for node in range(2):
            command = [*torchrun.split(), f"--node-rank={node}", ROOT / "train.py", *options]
            nodes.append(
                subprocess.Popen(
                    [sys.executable, *command], cwd=tmp_path, env=os.environ | loopback
                )
            )
            stack.callback(nodes[-1].terminate)
        assert [node.wait(600) for node in nodes] == [0, 0]
    (run_directory,) = tmp_path.glob("outputs/*/*")
    assert load_results(run_directory)["metrics"] == uninterrupted_run.metrics
    assert_same_weights(run_directory / "last.ckpt", uninterrupted_run.directory / "last.ckpt")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("seed=0", "The launcher started 2 processes"),
        ("-m seed=0,1", "without torchrun"),
        ("model=rule_only rules.seconds=1 trainer.devices=2", "Set rules.effort instead"),
    ],
)
def test_torchrun_rejects_settings_that_would_run_twice(arguments, message, tmp_path, monkeypatch):
    for name, value in {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    process = ScriptProcess("train.py", *arguments.split(), cwd=tmp_path).wait()
    assert process.returncode == 1
    assert message in process.stderr
