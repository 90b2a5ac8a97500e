"""Reads and updates the run records in docs/results/DATASET.jsonl."""

import re
from collections import defaultdict
from functools import cache

from tercet.config.composition import compose_config, list_choices
from tercet.config.experiments import list_experiments
from tercet.reports.records import RunRecord, build_run_record, find_config_differences
from tercet.reports.runs import ExcludedRun, find_runs

NON_BENCHMARK_DATASETS = ("demo", "folder", "clicks")


def load_records(records_directory):
    paths = sorted(records_directory.glob("*.jsonl"))
    return [record for path in paths for record in read_record_file(path)]


def read_record_file(path):
    lines = path.read_text("utf-8").splitlines() if path.exists() else []
    return [RunRecord.model_validate_json(line) for line in lines if line.strip()]


def update_record_file(path, new_records):
    """A new record replaces a stored one with the same setting and seed."""
    records = {
        (record.command, str(sorted(record.options.items())), record.seed): record
        for record in (*read_record_file(path), *new_records)
    }
    lines = (f"{records[key].model_dump_json(exclude_defaults=True)}\n" for key in sorted(records))
    path.write_text("".join(lines), "utf-8")


def add_runs(roots, records_directory):
    """Store a record of each run under `roots` that is an experiment or has default settings."""
    runs, excluded_runs = find_runs(roots)
    records_by_dataset = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.modification_time):
        record = None if run.is_evaluation_only else classify_run(run)
        if record and (record.command.startswith("experiment=") or not record.options):
            records_by_dataset[run.config["data.name"]].append(record)
            print(f"{run.name}: {record.command} {record.options or ''}")
        else:
            reason = "it matches neither an experiment nor the default settings."
            details = f" It sets {record.options}." if record else ""
            excluded_runs.append(ExcludedRun(run.name, reason + details))
    for dataset, records in records_by_dataset.items():
        update_record_file(records_directory / f"{dataset}.jsonl", records)
    for name, reason in excluded_runs:
        print(f"Excluded {name}: {reason}")


def classify_run(run):
    """Return a record of `run` for its experiment, or else for its model and dataset, or None."""
    if experiment := find_experiment(run):
        return build_run_record(run, experiment.override, experiment.sweep_parameters)
    model, dataset = run.config["model.name"], run.config["data.name"]
    is_benchmark = dataset in list_choices("data") and dataset not in NON_BENCHMARK_DATASETS
    if is_benchmark and model in list_choices("model"):
        return build_run_record(run, f"model={model} data={dataset}")
    return None


def find_experiment(run):
    """Return the experiment that the run's command names, or else one that its config matches."""
    requested_names = re.findall(r"experiment=([\w.-]+)(?![\w.,-])", read_command(run))
    dataset = run.config["data.name"]
    candidates = [experiment for experiment in list_experiments() if experiment.dataset == dataset]
    for experiment in candidates:
        if experiment.name in requested_names:
            return experiment
    for experiment in candidates:
        differences = find_config_differences(run, compose_command(experiment.override))
        if {key.removesuffix(".name") for key in differences} <= experiment.sweep_parameters.keys():
            return experiment
    return None


def read_command(run):
    """Read the command.txt of the run or of its sweep; return "" if there is none."""
    paths = (directory / "command.txt" for directory in (run.directory, run.directory.parent))
    return next((path.read_text("utf-8") for path in paths if path.exists()), "")


@cache
def compose_command(command):
    return compose_config(command.split())
