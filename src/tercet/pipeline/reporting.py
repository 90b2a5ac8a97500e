"""The last stage of a run: testing the model, and assembling results.json."""

import logging
import os
import platform
import subprocess
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from time import time
from typing import Any

import torch
from pytorch_lightning import Trainer

from tercet.common.memory import get_peak_rss_mb
from tercet.config.settings import RunSettings, TrainerSettings
from tercet.data.module import GraphDataModule
from tercet.evaluation.classification import NEGATIVES_SEED
from tercet.evaluation.link import LinkPrediction
from tercet.evaluation.loader import TaskLoader
from tercet.evaluation.suite import EvaluationSuite
from tercet.evaluation.task import Report
from tercet.models import Model
from tercet.pipeline.tasks import evaluate_rules
from tercet.results.baseline import compute_frequency_baseline
from tercet.results.file import format_summary, write_results
from tercet.results.outcomes import write_outcomes
from tercet.training.history import History

_PACKAGES = ("tercet", "torch", "pytorch-lightning", "hydra-core", "torchmetrics", "numba", "numpy")

_log = logging.getLogger(__name__)


@dataclass
class Job:
    """What each process of a training or evaluation run works on."""

    settings: RunSettings
    output_directory: Path
    data: GraphDataModule
    model: Model
    start_time: float  # of the whole run, from `time.time`


def run_test_tasks(trainer: Trainer, job: Job) -> Report:
    report = Report()
    if len(job.data.graph.test_graph.test):
        trainer.test(job.model, datamodule=job.data, verbose=False)
        report.merge_report(job.model.report)
    if "rules" in job.data.suite.tasks:
        report.merge_report(evaluate_rules(job.model, job.data.graph, job.settings.rules))
    return report


def save_results(
    config: dict[str, Any], job: Job, trainer: Trainer, report: Report, history: History
) -> None:
    settings, model, suite = job.settings, job.model, job.data.suite
    cost = _measure_cost(trainer, history, time() - job.start_time)
    protocol = _describe_protocol(settings, suite, model)
    protocol |= {"best_epoch": history.best_epoch or None, "budget_cuts": model.budget_cuts}
    if test_path := config.get("test_path"):
        protocol["test_file"] = test_path
    provenance = _describe_provenance(settings.trainer, settings.seed)
    sections = {
        "config": config,
        "protocol": protocol | model.get_protocol(),
        "provenance": provenance | {"data_hashes": suite.graph.hashes},
        "metrics": report.metrics,
        "cost": cost | {"budget_limited": bool(model.budget_cuts)},
        "per_relation": report.per_relation,
        "baseline": compute_frequency_baseline(suite, settings.trainer.device_type),
        "history": history.epochs,
        "notes": suite.graph.notes,
        **model.get_result_sections(),
    }
    write_outcomes(job.output_directory, report.outcomes)
    write_results(job.output_directory, sections)
    _log.info("%s", format_summary(sections))


def _measure_cost(trainer: Trainer, history: History, wall_seconds: float) -> dict[str, Any]:
    loader = trainer.test_dataloaders or trainer.val_dataloaders
    ranking_work = [
        (2 * len(task.facts), seconds)
        for task, seconds in (loader.seconds.items() if isinstance(loader, TaskLoader) else ())
        if isinstance(task, LinkPrediction) and task not in loader.scorers  # type: ignore[union-attr]
    ]
    training_work = [(epoch["train/triples"], epoch["train/seconds"]) for epoch in history.epochs]
    return {
        "train_triples_per_s": _compute_rate(training_work),
        "rank_queries_per_s": _compute_rate(ranking_work),
        "wall_s": wall_seconds,
        "peak_rss_mb": get_peak_rss_mb(),
    }


def _compute_rate(work: list[tuple[Any, float]]) -> float | None:
    """Items per second, from pairs of an item count and its seconds."""
    return sum(count for count, _ in work) / sum(seconds for _, seconds in work) if work else None


def _describe_protocol(
    settings: RunSettings, suite: EvaluationSuite, model: Model
) -> dict[str, Any]:
    graph, entities = suite.graph, settings.entities
    generated = f"generated from seed {NEGATIVES_SEED}, one per fact"
    ranking = suite.describe_ranking(model)
    fitted_on = {"weights": "train"}
    if len(graph.valid):
        fitted_on |= {"thresholds": "valid", "calibration": "valid"}
    selects_epoch = model.trainable and len(graph.valid) > 0
    if selects_epoch:
        fitted_on["best_epoch"] = "valid"
    if "blend" in ranking:
        fitted_on["blend"] = "valid"
    if "relation" in suite.tasks:
        ranking["relation_candidates"] = "all relations, filtered"
    return {
        "tasks": list(suite.tasks),
        **ranking,
        "ties": "mean rank",
        "dropped_triples": 0,
        "negatives": {
            split: "labelled" if len(graph.get_labelled_negatives(split)) else generated
            for split in ("valid", "test")
        },
        "fitted_on": fitted_on,
        "selected_by": f"select/{suite.selection_metric}" if selects_epoch else None,
        "started_from": settings.init or settings.pretrain,
        "split_from_train": list(graph.holdout_splits),
        "split_method": graph.split_policy.method,
        "pretrained": [s for s in (entities.encoder, entities.vectors, settings.init) if s],
    }


def _describe_provenance(trainer: TrainerSettings, seed: int) -> dict[str, Any]:
    is_on_gpu = trainer.device_type == "cuda"
    return {
        "versions": {"python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
        "commit": _get_commit(),
        "seed": seed,
        "hardware": {
            "machine": f"{platform.system()} {platform.machine()}",
            "cores": os.cpu_count(),
            "vector_unit": torch.backends.cpu.get_cpu_capability(),
            "threads": torch.get_num_threads(),
            "processes": trainer.devices * trainer.num_nodes,
            "gpu": torch.cuda.get_device_name() if is_on_gpu else None,
        },
    }


def _get_commit() -> str | None:
    """Tercet's own commit, when it runs from a checkout."""
    root = Path(__file__).resolve().parents[3]
    if not (root / ".git").exists():
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return (
            subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.strip() or None
        )
    except OSError:
        return None
