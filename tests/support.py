"""Shared test helpers: small graphs, training components, and script runners."""

import json
import multiprocessing
import os
import random
import runpy
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl
import pytest
import torch
from pytorch_lightning import Callback

from tercet.config.composition import compose_config
from tercet.data.demo import generate_family_tree
from tercet.graph.id_mapping import COLUMNS, build_graph
from tercet.graph.index import TripleIndex
from tercet.models import TrainableModel
from tercet.pipeline import trainer
from tercet.pipeline.trainer import _run_job
from tercet.training.batches import BatchBuilder, EpochLoader
from tercet.training.history import HISTORY_KEY
from tercet.training.optimizer import RowAdagrad
from tercet.training.tables import list_tables

ROOT = Path(__file__).parents[1]
_FILE_DESCRIPTORS = {"stdout": 1, "stderr": 2}


def make_frame(triples):
    return pl.DataFrame(list(triples), dict.fromkeys(COLUMNS, pl.String), orient="row")


def make_random_splits(entities=23, relations=3, facts=240, seed=0):
    """Return unique random triples by split. Entity names have two words, which entities share."""
    generator = random.Random(seed)
    names = [f"a{index % 5}_b{index // 5}" for index in range(entities)]
    triples = set()
    while len(triples) < facts:
        head, relation = generator.choice(names), f"r{generator.randrange(relations)}"
        triples.add((head, relation, generator.choice(names)))
    shuffled, holdout_size = generator.sample(sorted(triples), facts), facts // 12
    return {
        "train": shuffled[2 * holdout_size :],
        "valid": shuffled[:holdout_size],
        "test": shuffled[holdout_size : 2 * holdout_size],
    }


def make_graph(splits):
    return build_graph({split: make_frame(triples) for split, triples in splits.items()})


def make_random_graph(**sizes):
    return make_graph(make_random_splits(**sizes))


def make_epoch_loader(graph, negatives, batch_size, by_relation=False, device=None, **options):
    fact_index = TripleIndex(graph.train, len(graph.entities), len(graph.relations))
    builder = BatchBuilder(
        graph, fact_index, negatives, batch_size, by_relation=by_relation, device=device
    )
    return EpochLoader(builder, **options)


def make_row_optimizer(model, optimizer_class=RowAdagrad, **options):
    optimizer = optimizer_class([p for p in model.parameters() if p.requires_grad], **options)
    optimizer.attach_tables(list_tables(model))
    return optimizer


def decode_triples(graph, triples):
    return [
        (graph.entities[h], graph.relations[r], graph.entities[t]) for h, r, t in triples.tolist()
    ]


def write_tsv(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows), "utf-8")
    return path


def write_splits(directory, splits):
    for split, triples in splits.items():
        write_tsv(directory / f"{split}.tsv", triples)
    return directory


def get_demo_facts():
    return generate_family_tree().select(COLUMNS).rows()


def load_weights(checkpoint):
    return torch.load(checkpoint, weights_only=True)["state_dict"]


def assert_same_weights(first_checkpoint, second_checkpoint):
    weights = load_weights(first_checkpoint), load_weights(second_checkpoint)
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def load_results(run_directory):
    return json.loads((run_directory / "results.json").read_text())


class ScriptProcess:
    """Runs train.py or evaluate.py in a child of a fork server that has imported Tercet.

    With `stalls`, training blocks after `STALL_EPOCH` epochs, so that it cannot finish before the
    test sends a signal.
    """

    STALL_EPOCH = 5

    def __init__(self, script_name, *arguments, cwd=None, stalls=False):
        self.command = [str(ROOT / script_name), *map(str, arguments)]
        self.capture_directory = tempfile.TemporaryDirectory()
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["tercet.pipeline.train"])
        keywords = {
            "command": self.command,
            "cwd": cwd or Path.cwd(),
            "environment": dict(os.environ),
            "capture_directory": Path(self.capture_directory.name),
            "stalls": stalls,
        }
        self.process = context.Process(target=_execute_script, kwargs=keywords)
        self.process.start()

    def wait_until(self, condition):
        while not condition():
            assert self.process.is_alive(), self.wait().stderr
            time.sleep(0.02)

    def wait(self, timeout=600):
        self.process.join(timeout)
        if self.process.is_alive():
            self.process.kill()
            pytest.fail(f"{self.command} did not exit within {timeout} s")
        with self.capture_directory as directory:
            outputs = [Path(directory, name).read_text("utf-8") for name in _FILE_DESCRIPTORS]
        return subprocess.CompletedProcess(self.command, self.process.exitcode, *outputs)


class _StallCallback(Callback):
    def on_train_epoch_start(self, trainer, model):
        while trainer.current_epoch == ScriptProcess.STALL_EPOCH and not trainer.received_sigterm:
            time.sleep(0.05)


def _run_stalling_job(*arguments):
    """Replaces `_run_job`. It is pickled by name, so the ranks of a job also run it."""
    TrainableModel.configure_callbacks = lambda model: [_StallCallback()]
    _run_job(*arguments)


def _execute_script(command, cwd, environment, capture_directory, stalls):
    if stalls:
        trainer._run_job = _run_stalling_job
    for name, descriptor in _FILE_DESCRIPTORS.items():
        os.dup2(os.open(capture_directory / name, os.O_WRONLY | os.O_CREAT), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores SIGINT
    sys.argv = command
    runpy.run_path(command[0], run_name="__main__")


def run_script(script_name, *arguments, check=True, cwd=None, **options):
    """Run train.py or evaluate.py, and return its `CompletedProcess`.

    `options`, such as `env`, go to `subprocess.run`. With any, the script gets a new interpreter.
    """
    if options:
        command = [sys.executable, ROOT / script_name, *map(str, arguments)]
        process = subprocess.run(
            command, capture_output=True, text=True, stdin=subprocess.DEVNULL, cwd=cwd, **options
        )
    else:
        process = ScriptProcess(script_name, *arguments, cwd=cwd).wait()
    assert not check or process.returncode == 0, process.stderr
    return process


def count_saved_epochs(checkpoint):
    """Return the number of epochs in a last.ckpt, or 0 if the file does not exist."""
    if not checkpoint.exists():
        return 0
    return len(torch.load(checkpoint, weights_only=True)["callbacks"][HISTORY_KEY]["epochs"])


def get_benchmark_config(name):
    """Return a benchmark's `data` config, or skip the test if its files are not in TERCET_DATA."""
    data, data_directory = compose_config([f"data={name}"])["data"], os.environ.get("TERCET_DATA")
    for entry in data["files"].values():
        for file in [entry] if isinstance(entry, str) else entry:
            if not data_directory or not Path(data_directory, file.partition("#")[0]).is_file():
                pytest.skip(f"needs {file} in the directory that TERCET_DATA names")
    return data
