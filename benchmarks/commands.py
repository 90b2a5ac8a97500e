"""Time and memory of each command and of its Python API equivalent, on two generated graphs."""

import tempfile
from pathlib import Path

import polars as pl

import tercet
from benchmarks import pykeen_steps
from benchmarks.common import (
    COMPARISON_OVERRIDES,
    measure_command,
    measure_min_seconds,
    merge_overrides,
    run_in_new_process,
    time_call,
)
from benchmarks.pykeen_steps import QUERY
from benchmarks.scale import generate_splits
from tercet.config.composition import compose_config
from tercet.data.loading import load_graph
from tercet.data.module import GraphDataModule
from tercet.data.settings import DataSettings
from tercet.pipeline.train import run_training
from tercet.reports.report import build_report
from tercet.rules.grounding import ground_rules, index_training_facts

SIZES = {"small": (10_000, 1_000), "large": (1_000_000, 100_000)}  # (triples, entities)
SHORT_RUN_OVERRIDES = merge_overrides(
    *("model=distmult", *COMPARISON_OVERRIDES, "model.constraint=unit", "tasks=[link,classify]"),
    *("trainer.max_epochs=1", "evaluation.sample=100", "trainer.progress=false"),
)
# The command of pykeen_steps.py for each row.
PYKEEN_COMMANDS = {
    "load": "load",
    "train an epoch and test": "train",
    "rank and classify": "evaluate",
    "predict": "predict",
    "score the training file": "score",
    "export": "export",
}


def build_command_lines():
    data, query = "data=folder data.path=.", "--head {} --relation {}".format(*QUERY)
    short_run = " ".join(SHORT_RUN_OVERRIDES)
    return {
        "start-up": "--help",
        "load": "inspect .",
        "train an epoch and test": f"train {data} {short_run} hydra.run.dir=runs/distmult",
        "rank and classify": "evaluate checkpoint=runs/distmult/best.ckpt hydra.run.dir=evaluated",
        "predict": f"predict runs/distmult/best.ckpt {query}",
        "score the training file": "score runs/distmult/best.ckpt train.tsv -o scores.tsv",
        "export": "export runs/distmult/best.ckpt -o vectors.parquet",
        "mine": "mine . rules.effort=0.1 -o mined.txt",
        "apply a rule file": f"train model=rule_only {data} rules=file rules.path=mined.txt "
        "hydra.run.dir=runs/rules",
        "predict with reasons": f"predict runs/rules/best.ckpt {query}",
        "report": "report runs -o report.html",
    }


def measure_api_seconds(data_directory):
    """Return the seconds of each step as a Python call, without imports and model loading."""
    predictor = tercet.load(data_directory / "runs/distmult/best.ckpt")
    rule_predictor = tercet.load(data_directory / "runs/rules/best.ckpt")
    facts = pl.read_csv(data_directory / "train.tsv", separator="\t", has_header=False)
    graph, top_rules = rule_predictor.model.graph, rule_predictor.model.rules[:1000]
    config = compose_config([*SHORT_RUN_OVERRIDES, "data=folder", f"data.path={data_directory}"])
    suite = GraphDataModule(load_graph(DataSettings(path=str(data_directory)))).suite
    ranking, classification = suite.build_tasks("valid", {"link", "classify"})
    single_calls = {
        "load": lambda: load_graph(DataSettings(path=str(data_directory))),
        "train an epoch and test": lambda: run_training(config, data_directory / "py"),
        "validate: rank": lambda: ranking.run(predictor.model),
        "validate: classify": lambda: classification.run(predictor.model),
        "score the training file": lambda: predictor.judge(facts),
        "export": predictor.vectors,
        "mine": lambda: tercet.mine(data_directory, effort=0.1),
        "ground 1,000 rules": lambda: list(
            ground_rules(top_rules, index_training_facts(graph), 10_000)
        ),
        "report": lambda: build_report([data_directory / "runs"]),
    }
    return {step: time_call(function)[1] for step, function in single_calls.items()} | {
        "predict": measure_min_seconds(lambda: predictor.predict(*QUERY)),
        "predict with reasons": measure_min_seconds(lambda: rule_predictor.predict(*QUERY)),
    }


def measure_commands():
    table = {}
    for size, counts in SIZES.items():
        with tempfile.TemporaryDirectory() as temporary_directory:
            data_directory = Path(temporary_directory)
            run_in_new_process(generate_splits, data_directory, *counts)
            for step, command_line in build_command_lines().items():
                seconds, megabytes = measure_command(command_line, data_directory)
                table.setdefault(step, {}).update({f"{size} s": seconds, f"{size} MB": megabytes})
                if step in PYKEEN_COMMANDS:
                    seconds, megabytes = measure_command(
                        PYKEEN_COMMANDS[step], data_directory, [pykeen_steps.__file__]
                    )
                    table[step] |= {f"{size}, PyKEEN s": seconds, f"{size}, PyKEEN MB": megabytes}
            for step, seconds in run_in_new_process(measure_api_seconds, data_directory).items():
                table.setdefault(step, {})[f"{size}, Python s"] = seconds
    for step, cells in table.items():
        yield {"step": step} | {column: cells.get(column, "") for column in table["load"]}
