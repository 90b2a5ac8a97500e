"""Compares a hybrid with its components on the validation facts."""

from collections.abc import Callable, Mapping

import numpy as np

from tercet.evaluation.task import Report, Scorer, Task

_MIN_STANDARD_ERRORS = 3  # the lead of the best scorer that makes a sample conclusive


def compare_scorers(
    scorers: Mapping[str, Scorer],
    build_task: Callable[[int], Task],
    metric: str,
    sample_size: int,
    full_size: int,
) -> dict[str, float]:
    """Return each scorer's `metric` on `sample_size` facts, or on `full_size` if inconclusive."""

    def evaluate_scorers(fact_count: int) -> dict[str, Report]:
        task, reports = build_task(fact_count), {}
        for name, scorer in scorers.items():
            reports[name] = task.run(scorer, f"Validating the {name}")
        return reports

    reports = evaluate_scorers(sample_size)
    if sample_size < full_size and not _is_conclusive(list(reports.values()), metric):
        reports = evaluate_scorers(full_size)
    return {name: report.metrics[metric] for name, report in reports.items()}


def _is_conclusive(reports: list[Report], metric: str) -> bool:
    """Run a paired test of the best report's per-query `metric` against each other report's."""
    if metric not in reports[0].outcomes:
        return False
    *others, best = sorted(reports, key=lambda report: report.metrics[metric])
    other_outcomes = [report.outcomes[metric] for report in others]
    differences = np.subtract(best.outcomes[metric], other_outcomes, dtype=float)
    standard_errors = differences.std(1) / np.sqrt(differences.shape[1])
    return bool((differences.mean(1) > _MIN_STANDARD_ERRORS * standard_errors).all())
