"""Paired bootstrap confidence intervals for the difference between two rows of a comparison."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from tercet.reports.comparison import Comparison, Row
from tercet.results.outcomes import read_outcomes

RESAMPLE_COUNT = 2000
_MAX_CHUNK_ELEMENTS = 2**21


class Gap(NamedTuple):
    """The difference of two rows in the test metric, with its 95% confidence interval."""

    value: float
    low: float
    high: float

    @property
    def includes_zero(self) -> bool:
        return self.low <= 0 <= self.high


class Bootstrap:
    """Each resample draws test examples, the same ones for all rows, and seeds within each row."""

    def __init__(self, comparison: Comparison) -> None:
        self.metric = comparison.test_metric
        outcomes = {
            run: read_outcomes(run.directory, self.metric, run.metrics[self.metric])
            for run in comparison.runs
            if self.metric in run.metrics
        }
        valid_outcomes = {run: values for run, values in outcomes.items() if values is not None}
        self.example_count = max(map(len, valid_outcomes.values()), default=0)
        complete_runs = {
            run for run, values in valid_outcomes.items() if len(values) == self.example_count
        }
        rows = [row for row in comparison.rows if complete_runs.issuperset(row.runs)]
        self._row_means: dict[Row, ndarray] = {}  # each [RESAMPLE_COUNT]
        if len(rows) < 2:
            return
        generator = np.random.default_rng(0)
        run_outcomes = np.stack([valid_outcomes[run] for row in rows for run in row.runs])
        run_means = _compute_resampled_means(run_outcomes, generator)
        row_boundaries = np.cumsum([len(row.runs) for row in rows])[:-1]
        for row, seed_means in zip(rows, np.split(run_means, row_boundaries), strict=True):
            seed_indices = generator.integers(len(seed_means), size=seed_means.shape)
            self._row_means[row] = np.take_along_axis(seed_means, seed_indices, axis=0).mean(0)

    def compute_gaps(self, reference: Row) -> dict[Row, Gap]:
        """Return each other row minus `reference`, if both have per-example outcomes."""
        if reference not in self._row_means:
            return {}
        rows = [row for row in self._row_means if row is not reference]
        differences = np.stack([self._row_means[row] for row in rows]) - self._row_means[reference]
        intervals = np.quantile(differences, [0.025, 0.975], axis=1).T.tolist()
        reference_mean = reference.compute_mean(self.metric) or 0
        return {
            row: Gap((row.compute_mean(self.metric) or 0) - reference_mean, low, high)
            for row, (low, high) in zip(rows, intervals, strict=True)
        }


def _compute_resampled_means(outcomes: ndarray, generator: np.random.Generator) -> ndarray:
    """Map `outcomes` [runs, examples] to means [runs, RESAMPLE_COUNT].

    A mean is linear in the number of draws of each example, so one matrix product covers all runs.
    """
    example_count, sums = outcomes.shape[1], []
    chunk_size = max(1, _MAX_CHUNK_ELEMENTS // example_count)
    for start in range(0, RESAMPLE_COUNT, chunk_size):
        draw_counts = np.empty((min(chunk_size, RESAMPLE_COUNT - start), example_count), np.float32)
        for counts in draw_counts:
            example_indices = generator.integers(example_count, size=example_count)
            counts[:] = np.bincount(example_indices, minlength=example_count)
        sums.append(outcomes @ draw_counts.T)
    return np.concatenate(sums, axis=1).astype(np.float64) / example_count
