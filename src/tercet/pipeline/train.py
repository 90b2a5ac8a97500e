"""A training run: load the data, build the model, get rules, fit, test, and write the results."""

import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import time
from typing import Any

from tercet.common.clock import ActiveClock
from tercet.common.signals import exit_on_signal
from tercet.config.components import resolve_model_target
from tercet.config.composition import format_hydra_files, import_modules
from tercet.config.resuming import check_resumable, check_same_data
from tercet.config.settings import RunSettings
from tercet.config.validation import check_graph, validate_settings
from tercet.evaluation.suite import EvaluationSuite
from tercet.evaluation.task import Report
from tercet.graph.graph import Graph, SplitMethod, SplitPolicy
from tercet.graph.inspection import collect_warnings
from tercet.models import EmbeddingModel, Model
from tercet.models.readout import require_extractable_rules
from tercet.pipeline.fitting import fit_and_test
from tercet.pipeline.inheritance import check_held_out_facts, inherit_split_policy
from tercet.pipeline.initialization import build_model
from tercet.pipeline.injection import assign_rules
from tercet.pipeline.preparation import load_dataset, prepare_graph
from tercet.pipeline.pretraining import get_pretrained_checkpoint
from tercet.pipeline.reporting import Job
from tercet.pipeline.rules import load_graph_for_rules
from tercet.pipeline.run_directory import (
    LAST_CHECKPOINT,
    TRAIN_LOG,
    lock_output_directory,
    log_to_file,
    print_notes,
    write_hydra_files,
)
from tercet.pipeline.tasks import build_data_module, estimate_ranking_time, load_data_module
from tercet.pipeline.trainer import (
    get_launcher_rank,
    hide_launcher_environment,
    launch_job,
    show_run_progress,
)
from tercet.pipeline.weight_transfer import transfer_weights
from tercet.serving.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from tercet.training.history import History


def run_training(
    config: dict[str, Any],
    output_directory: Path,
    frames: Mapping[str, Any] | None = None,
    split_method: SplitMethod = "hash",
) -> None:
    """Train by a resolved config, on `frames` if given and else on the config's data.

    A checkpoint or rule file that the run continues from may override `split_method`.
    """
    start_time, clock = time(), ActiveClock()
    settings = _parse_config(config)
    with (
        exit_on_signal(signal.SIGTERM),
        lock_output_directory(output_directory, settings.resume),
        log_to_file(output_directory / TRAIN_LOG),
        show_run_progress(settings.trainer),
    ):
        checkpoint = load_checkpoint(settings.resume) if settings.resume else None
        if checkpoint:
            check_resumable(checkpoint, config)
        data = load_data_module(
            settings, lambda: _load_run_graph(settings, frames, checkpoint, split_method)
        )
        graph, suite = data.graph, data.suite
        if checkpoint:
            check_same_data(checkpoint, graph)
            if settings.entities.words:  # the word table was built from these texts
                stored_graph = checkpoint.model.graph
                graph.labels, graph.descriptions = stored_graph.labels, stored_graph.descriptions
        graph.notes += check_graph(graph, settings)
        write_hydra_files(output_directory, format_hydra_files(config))
        model = build_model(graph, settings, "link" in suite.tasks)
        model.run_config = config
        stored_rules, has_started = None, False
        if checkpoint:  # Lightning restores the rest from the same file
            stored_rules, has_started = checkpoint.model.rules, checkpoint.has_optimizer_state
            model.load_state_dict(checkpoint.model.state_dict())
            model.budget_cuts |= checkpoint.model.budget_cuts
            model.extras |= checkpoint.model.extras
        checkpoint = None
        with _save_on_interruption(output_directory / LAST_CHECKPOINT, model, settings.resume):
            model.plan_run(clock, suite.tasks)
            print_notes(graph.notes)
            printed_count = len(graph.notes)
            assign_rules(model, settings.rules, settings.data, stored_rules)
            if "rules" in suite.tasks:
                require_extractable_rules(model, settings.rules)
            history = History()
            if not has_started:
                history.initial_metrics = _initialize_from_run(config, settings, suite, model)
            graph.notes += collect_warnings(graph, data.train_index)
            graph.notes += estimate_ranking_time(model, suite)
            print_notes(graph.notes[printed_count:])
            job = Job(settings, output_directory, data, model, start_time)
            resume_path = settings.resume if has_started else None
            launch_job(settings.trainer, fit_and_test, config, job, history, resume_path)


def _parse_config(config: dict[str, Any]) -> RunSettings:
    """Import the user's code and validate `config`, whose names and paths are completed."""
    import_modules(RunSettings.parse(config).imports)
    resolve_model_target(config["model"])
    settings = validate_settings(RunSettings.parse(config))
    config["data"] |= {"name": settings.data.name, **settings.data.get_absolute_paths()}
    return settings


def _load_run_graph(
    settings: RunSettings,
    frames: Mapping[str, Any] | None,
    resumed_checkpoint: Checkpoint | None,
    split_method: SplitMethod,
) -> Graph:
    """The graph with the splits of `resumed_checkpoint`, or else with splits that leak nothing."""

    def load_split_graph(policy: SplitPolicy) -> Graph:
        if frames is None:
            return prepare_graph(settings.data, settings.reads_descriptions, policy)
        return load_dataset(settings.data, split_policy=policy, frames=frames)

    if resumed_checkpoint:
        return load_split_graph(resumed_checkpoint.split_policy)
    policy = SplitPolicy(split_method)
    if settings.init:
        policy = inherit_split_policy(policy, load_checkpoint(settings.init), load_split_graph)
    return load_graph_for_rules(settings.rules, settings.data, policy, load_split_graph)


@contextmanager
def _save_on_interruption(path: Path, model: Model, resume: str | None) -> Iterator[None]:
    """Leave a run resumable if a signal stops it before training has written `path`.

    It is not written in advance, because a run that fails on a bad rule file must leave its
    directory free. A resumed run leaves the checkpoint that it started from as the one to use.
    """
    try:
        yield
    except KeyboardInterrupt, SystemExit:
        if not get_launcher_rank():
            if not path.exists() and not resume:
                save_checkpoint(path, model, History())
            resume_path = path if path.exists() else resume
            print(f"\nStopped. Continue with resume={resume_path}", file=sys.stderr)
        raise


def _initialize_from_run(
    config: dict[str, Any], settings: RunSettings, suite: EvaluationSuite, model: Model
) -> dict[str, float]:
    """Apply `init` or else `pretrain`. Return that model's metrics, if it had the same data."""
    graph = suite.graph
    if not isinstance(model.core, EmbeddingModel) or not (settings.init or settings.pretrain):
        return {}
    path = settings.init or get_pretrained_checkpoint(
        config, settings, graph, partial(_pretrain_model, graph)
    )
    source = load_checkpoint(path)
    transfer_weights(model.core, source.model)
    if settings.init:
        check_held_out_facts(graph, source, settings.init)
    if source.hashes != graph.hashes:
        return {}
    if not source.model.is_calibrated:
        suite.calibrate_scorer(source.model.scorer)
    report = Report()
    for split in ("valid", "test") if len(graph.test) else ("valid",):
        for task in suite.build_tasks(split, suite.tasks):
            report.merge_report(task.run(source.model.scorer))
    return {f"start/{name}": value for name, value in report.metrics.items()}


def _pretrain_model(graph: Graph, config: dict[str, Any], output_directory: Path) -> None:
    config = config | {"rules": {"name": "none"}, "inject": {"name": "none"}}
    settings = validate_settings(RunSettings.parse(config))
    data = build_data_module(replace(graph, notes=[]), settings)
    model = build_model(data.graph, settings, ranks_all=False)
    model.run_config = config
    job = Job(settings, output_directory, data, model, time())
    with hide_launcher_environment():
        launch_job(settings.trainer, fit_and_test, config, job, History(), None)
