"""The settings, process runners and timers that the benchmarks share."""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from tercet.config.composition import compose_config
from tercet.data.loading import load_graph
from tercet.data.settings import DataSettings
from tercet.graph.index import TripleIndex
from tercet.training import RowAdam
from tercet.training.batches import BatchBuilder, EpochLoader
from tercet.training.tables import list_tables

ROOT = Path(__file__).parents[1]
DIM, BATCH_SIZE, NEGATIVE_COUNT, LEARNING_RATE = 100, 512, 10, 0.01
# Overrides of the presets, so that Tercet and the baseline do the same computation.
COMPARISON_OVERRIDES = [
    *("entities=free", "loss=margin", "optimizer=adam", f"optimizer.lr={LEARNING_RATE}"),
    *("negatives=uniform", f"negatives.count={NEGATIVE_COUNT}", "negatives.shared_by=64"),
    *("negatives.side=either", f"data.batch_size={BATCH_SIZE}", f"model.dim={DIM}"),
    *("model.dropout=0", "model.l2=0", "model.n3=0", "model.relation_loss=0"),
    *("model.reciprocal=false", "model.constraint=none", "model.init_scale=1"),
    *("optimizer.lr_decay=1", "trainer.accelerator=cpu", "tasks=[link]"),
]
# Runs a command as the only child of a small process, so that RUSAGE_CHILDREN is the command's.
PEAK_RSS_PROGRAM = (
    "import resource, subprocess, sys; "
    "subprocess.run(sys.argv[1:], check=True, capture_output=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
)


class Throughput(NamedTuple):
    """Per second: the training examples, and the ranking queries."""

    training: float
    ranking: float


def measure_command(command_line, cwd, program=("-m", "tercet")):
    """Run a Python `program` with `command_line`; return its seconds and its peak RSS in MB."""
    command = [
        sys.executable,
        "-c",
        PEAK_RSS_PROGRAM,
        sys.executable,
        *program,
        *command_line.split(),
    ]
    process, seconds = time_call(subprocess.run, command, cwd=cwd, capture_output=True, check=True)
    return seconds, float(process.stdout)


def merge_overrides(*overrides):
    """Return `overrides` with only the last value of each key."""
    return list({override.partition("=")[0]: override for override in overrides}.values())


def run_train_script(*overrides, output_directory=None):
    """Run train.py, by default in a temporary directory, and return its parsed results.json."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = Path(output_directory or temporary_directory)
        arguments = merge_overrides(*overrides, f"hydra.run.dir={output_directory}")
        process = subprocess.run(
            [sys.executable, ROOT / "train.py", *arguments], capture_output=True, text=True
        )
        if process.returncode:
            raise RuntimeError(process.stderr)
        return json.loads((output_directory / "results.json").read_text())


@cache
def load_named_graph(name):
    return load_graph(DataSettings.parse(compose_config([f"data={name}"])["data"]))


def build_optimizer_and_loader(model, negatives, batch_size, lr):
    """Return a row-wise Adam optimizer and an `EpochLoader`, for training without a Trainer."""
    graph, optimizer = model.graph, RowAdam(model.parameters(), lr)
    optimizer.attach_tables(list_tables(model))
    fact_index = TripleIndex(graph.train, len(graph.entities), len(graph.relations))
    builder = BatchBuilder(graph, fact_index, negatives, batch_size, by_relation=model.by_relation)
    return optimizer, EpochLoader(builder)


def run_in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def time_call(function, *arguments, **options):
    """Call `function`; return its result and the elapsed seconds."""
    start_time = perf_counter()
    return function(*arguments, **options), perf_counter() - start_time


def measure_min_seconds(function, repeat_count=5):
    """Return the minimum seconds of `repeat_count` calls, after a warm-up call."""
    function()
    return min(time_call(function)[1] for _ in range(repeat_count))


class StopMeasurement(Exception):
    """Ends a loop that a benchmark does not control, such as PyKEEN's training loop."""


class ThroughputMeter:
    """Measures the items per second of the loop in its `with` block, and then ends the loop.

    The loop calls `record_items` after each iteration. Timing starts at the first call, which
    excludes the setup and the first iteration.
    """

    def __init__(self, duration_seconds):
        self.duration_seconds = duration_seconds
        self.start_time, self.item_count, self.rate = None, 0, 0.0

    def record_items(self, item_count):
        """Update `rate`, and raise `StopMeasurement` after `duration_seconds`."""
        if self.start_time is None:
            self.start_time = perf_counter()
            return
        self.item_count += item_count
        elapsed_seconds = perf_counter() - self.start_time
        self.rate = self.item_count / elapsed_seconds
        if elapsed_seconds > self.duration_seconds:
            raise StopMeasurement

    def __enter__(self):
        return self

    def __exit__(self, exception_type, *_):
        return exception_type is StopMeasurement
