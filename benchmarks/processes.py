"""The speedup and traffic of multi-process training, and the per-job overhead of a sweep."""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil
import torch.distributed as dist
from hydra.core.utils import env_override
from pytorch_lightning import Callback

from benchmarks.common import COMPARISON_OVERRIDES, ROOT, run_train_script, time_call
from benchmarks.scale import generate_splits
from tercet.config.composition import compose_config
from tercet.config.settings import RunSettings
from tercet.data.loading import load_graph
from tercet.pipeline.initialization import build_model
from tercet.pipeline.tasks import build_data_module
from tercet.pipeline.trainer import build_trainer, launch_job
from tercet.training.batches import STEPS_PER_CALL

CPU_OVERRIDES = "trainer.accelerator=cpu", "trainer.progress=false"


def measure_training_rate(options, process_count=1, thread_count=1):
    """Return the median over epochs of the training facts per second."""
    with env_override({"OMP_NUM_THREADS": str(thread_count)}):
        history = run_train_script(*options, f"trainer.devices={process_count}")["history"]
    return median(epoch["train/triples"] / epoch["train/seconds"] for epoch in history)


def measure_parallel_speedup():
    """Time R-MeN's preset and a small DistMult. Two independent jobs give the upper bound."""
    for model, model_overrides in (
        ("rmen", ["data=wn18rr_v2"]),
        ("distmult", ["data=wn18rr", *COMPARISON_OVERRIDES]),
    ):
        options = [
            f"model={model}",
            *model_overrides,
            "trainer.max_epochs=5",
            "pretrain=null",
            *CPU_OVERRIDES,
        ]
        options += ["tasks=[classify]", "evaluation.select=accuracy"]
        one_process_rate, two_process_rate = (
            measure_training_rate(options),
            measure_training_rate(options, process_count=2),
        )
        with env_override({"OMP_NUM_THREADS": "1"}), ThreadPoolExecutor(2) as pool:
            two_job_rate = sum(pool.map(measure_training_rate, [options] * 2))
        yield {
            "model": model,
            "facts/s, one process": one_process_rate,
            "two processes": two_process_rate,
            "ratio": two_process_rate / one_process_rate,
            "ratio of two threads": measure_training_rate(options, thread_count=2)
            / one_process_rate,
            "ratio of two jobs": two_job_rate / one_process_rate,
        }


class StepTraffic(NamedTuple):
    sent_bytes: float  # by one rank in one training step
    weight_bytes: int  # of all parameters


class TrafficMeter(Callback):
    """Records the bytes per step that this process wrote, also to sockets, in the last batch."""

    def on_train_batch_start(self, *_):
        self.initial_bytes = psutil.Process().io_counters().write_chars

    def on_train_batch_end(self, trainer, model, outputs, batch_group, batch_index):
        written_bytes = psutil.Process().io_counters().write_chars - self.initial_bytes
        self.bytes_per_step = written_bytes / len(batch_group)


def _fit_and_write_traffic(settings, graph, output_path):
    model, meter = build_model(graph, settings, ranks_all=False), TrafficMeter()
    trainer = build_trainer(settings.trainer, [meter], limit_train_batches=1, limit_val_batches=0)
    data_module = build_data_module(graph, settings)
    data_module.steps_per_call = STEPS_PER_CALL
    trainer.fit(model, datamodule=data_module)
    if dist.get_rank() == 0:
        weight_bytes = sum(weight.nbytes for weight in model.parameters())
        output_path.write_text(json.dumps(StepTraffic(meter.bytes_per_step, weight_bytes)))


def measure_step_traffic(entity_count, *overrides):
    """Return the `StepTraffic` of DistMult in two processes. It requires Linux."""
    with tempfile.TemporaryDirectory() as directory:
        generate_splits(Path(directory), 2 * entity_count, entity_count)
        options = "model=distmult", "data=folder", f"data.path={directory}", "trainer=ddp"
        config = compose_config(
            [*options, *COMPARISON_OVERRIDES, *CPU_OVERRIDES, "trainer.max_epochs=2", *overrides]
        )
        settings = RunSettings.parse(config)
        graph, output_path = load_graph(settings.data), Path(directory, "traffic.json")
        launch_job(settings.trainer, _fit_and_write_traffic, settings, graph, output_path)
        return StepTraffic(*json.loads(output_path.read_text()))


def measure_traffic():
    for entity_count in (10_000, 100_000, 1_000_000):
        traffic = measure_step_traffic(entity_count)
        yield {
            "entities": f"{entity_count:,}",
            "KB per step": traffic.sent_bytes / 1e3,
            "KB of weights": traffic.weight_bytes / 1e3,
        }


def time_sweep(job_count, overrides):
    """Return the seconds of a sweep of one-epoch jobs, and the sum of the jobs' `wall_s`."""
    with tempfile.TemporaryDirectory() as directory:
        grid = f"seed=range({job_count})", "trainer.max_epochs=1", f"hydra.sweep.dir={directory}"
        command = [sys.executable, ROOT / "train.py", "-m", *grid, *CPU_OVERRIDES, *overrides]
        _, seconds = time_call(subprocess.run, command, check=True, capture_output=True)
        runs = [json.loads(path.read_text()) for path in Path(directory).glob("*/results.json")]
    return seconds, sum(run["cost"]["wall_s"] for run in runs)


def measure_sweep_overhead():
    """Time each job after the first on the demo graph: in total, and outside of its run."""
    overrides_by_label = {
        "one process": [],
        "offline wandb": ["logger=wandb", "logger.mode=offline"],
        "ddp": ["trainer=ddp"],
    }
    for label, overrides in overrides_by_label.items():
        one_job, nine_jobs = time_sweep(1, overrides), time_sweep(9, overrides)
        job_seconds, run_seconds = (
            (total - first) / 8 for first, total in zip(one_job, nine_jobs, strict=True)
        )
        yield {
            "jobs": label,
            "s per job": job_seconds,
            "s added by the sweep": job_seconds - run_seconds,
        }
