"""The content of a report, independent of its output format."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tercet.common.errors import TercetError, build_unknown_name_error
from tercet.reports.baseline import Baselines
from tercet.reports.bootstrap import RESAMPLE_COUNT, Bootstrap
from tercet.reports.comparison import Comparison, Row, compare_runs
from tercet.reports.published import find_published_results
from tercet.reports.runs import ExcludedRun, Run, find_runs
from tercet.results.objective import is_validation_filtered_by_test
from tercet.serving.protection import check_output_path, list_config_files, list_run_files


class Section:
    """A comparison, with the baseline, published result and gap of each row."""

    def __init__(self, comparison: Comparison, reference_directory: Path | None) -> None:
        self.comparison = comparison
        self.baselines = Baselines(comparison)
        self.published = find_published_results(comparison)
        self.bootstrap = Bootstrap(comparison)
        self.reference = _find_row(comparison, reference_directory) or comparison.best_row
        self.gaps = self.bootstrap.compute_gaps(self.reference) if self.reference else {}

    @property
    def ranking_summary(self) -> str:
        """One sentence that names the best row."""
        best_row, metric = self.comparison.best_row, self.comparison.validation_metric
        if not best_row:
            return f"No run has {metric}, so the rows are not ranked."
        best_mean = best_row.compute_mean(metric)
        tie_count = sum(row.compute_mean(metric) == best_mean for row in self.comparison.rows) - 1
        ties = f", tied with {tie_count}" if tie_count else ""
        return f"Best by {metric}: {best_row.label}{ties}."

    @property
    def notes(self) -> list[str]:
        comparison, metric, notes = self.comparison, self.comparison.test_metric, []
        if earlier_count := sum(
            "val/mrr" in run.metrics and is_validation_filtered_by_test(run.summary.protocol)
            for run in comparison.runs
        ):
            notes.append(
                f"An earlier release wrote {earlier_count} of these runs, and filtered their "
                "validation ranks with test facts. Their val/mrr is their best select/mrr where "
                "that measures the final model; their other val/ ranking metrics are too high."
            )
        if any(len(row.runs) > 1 for row in comparison.rows):
            notes.append("± is the standard deviation over seeds.")
        if self.gaps and self.reference:
            notes.append(
                f"The gap is the difference in {metric} from {self.reference.label}. Its 95% "
                f"confidence interval is from {RESAMPLE_COUNT:,} paired resamples of the "
                f"{self.bootstrap.example_count:,} test examples, and of each row's seeds."
            )
        has_missing_gaps = len(self.gaps) < len(comparison.rows) - 1
        if self.reference and has_missing_gaps and metric in comparison.metric_names:
            notes.append(f"A gap is omitted if either row has no per-example values of {metric}.")
        return notes + self.baselines.errors


@dataclass
class Report:
    sections: list[Section]
    excluded_runs: list[ExcludedRun]

    @property
    def title(self) -> str:
        comparisons = [section.comparison for section in self.sections]
        run_count = sum(len(comparison.runs) for comparison in comparisons)
        names = dict.fromkeys(
            str(comparison.rows[0].options.get("data.name")) for comparison in comparisons
        )
        datasets = ", ".join(names) if len(names) <= 3 else f"{len(names)} datasets"
        return f"{run_count:,} {'run' if run_count == 1 else 'runs'} on {datasets}"


def build_report(
    roots: Sequence[Path],
    metric: str | None = None,
    reference_directory: Path | None = None,
    output_paths: Sequence[Path] = (),
) -> Report:
    """Compare the runs under the directories `roots`, ranked by `metric` on the validation split.

    Gaps are relative to the run in `reference_directory`; by default, to the best row.
    Raises TercetError before comparing if one of `output_paths` is a file of a run or its data.
    """
    runs, excluded_runs = find_runs(roots)
    for output_path in output_paths:
        check_output_path(output_path, _list_input_files(runs))
    if not runs:
        listing = "".join(f"\n  {run.name}: {run.reason}" for run in excluded_runs)
        raise TercetError(f"No finished run is under {', '.join(map(str, roots))}.{listing}")
    comparisons, duplicates = compare_runs(runs, metric and _validate_metric(metric, runs))
    if reference_directory and not any(
        _find_row(comparison, reference_directory) for comparison in comparisons
    ):
        raise TercetError(f"{reference_directory} is not the directory of a run in this report.")
    sections = [Section(comparison, reference_directory) for comparison in comparisons]
    return Report(sections, excluded_runs + duplicates)


def _validate_metric(metric: str, runs: Sequence[Run]) -> str:
    """Return `metric` without its split prefix. Raises TercetError if no run has it."""
    metric = metric.removeprefix("val/").removeprefix("test/")
    names = {name for run in runs for name in run.metrics if name.startswith(("val/", "test/"))}
    available_metrics = {name.partition("/")[2] for name in names}
    if metric not in available_metrics:
        raise build_unknown_name_error("metric", metric, available_metrics)
    return metric


def _list_input_files(runs: Sequence[Run]) -> Iterator[Path]:
    for run in runs:
        yield from list_run_files(run.directory)
        yield from list_config_files(run.summary.config)


def _find_row(comparison: Comparison, run_directory: Path | None) -> Row | None:
    if run_directory is None or not (run_directory := run_directory.expanduser()).is_dir():
        return None
    for row in comparison.rows:
        if any(run.directory.samefile(run_directory) for run in row.runs):
            return row
    return None
