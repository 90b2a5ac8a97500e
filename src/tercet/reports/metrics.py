"""Aggregates metric values over seeds."""

from collections.abc import Iterable
from statistics import fmean, stdev
from typing import NamedTuple

_LOWER_IS_BETTER = ("mr", "tie_share", "loss", "ece")


class Statistics(NamedTuple):
    mean: float
    std: float | None  # the sample standard deviation; None for a single value


def compute_statistics(values: Iterable[float | None]) -> Statistics | None:
    """Ignore values that are None, and return None if all are."""
    samples = [value for value in values if value is not None]
    if not samples:
        return None
    return Statistics(fmean(samples), stdev(samples) if len(samples) > 1 else None)


def get_metric_sign(metric: str) -> int:
    """Return 1 if higher values of `metric` are better, and -1 otherwise."""
    return -1 if metric.rpartition("/")[2] in _LOWER_IS_BETTER else 1
