"""Groups runs into comparisons: one per dataset and protocol, with one row per setting."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf, isclose
from typing import Any

from tercet.config.composition import flatten_config
from tercet.reports.metrics import Statistics, compute_statistics, get_metric_sign
from tercet.reports.options import (
    Options,
    find_swept_keys,
    format_label,
    format_value,
    get_sort_key,
)
from tercet.reports.runs import ExcludedRun, Run
from tercet.results.baseline import select_split_hashes

# The protocol keys that describe training. Any other key, including an unknown one, is assumed to
# change the meaning of the test metrics.
_TRAINING_PROTOCOL_KEYS = {
    *("injection", "combiner", "aggregation_fitted_on"),
    *("tasks", "fitted_on", "selected_by", "best_epoch", "filter_while_selecting", "started_from"),
    *("pretrained", "split_from_train", "split_method", "blend", "budget_cuts"),
    *("validation_filter", "validation_candidates"),
}
_PREFERRED_METRICS = ("mrr", "wmap", "map", "accuracy")


@dataclass(eq=False)
class Row:
    """One setting, with one run per seed."""

    options: Options
    runs: list[Run] = field(default_factory=list)
    label: str = ""

    def compute_statistics(self, metric: str) -> Statistics | None:
        return compute_statistics(run.metrics.get(metric) for run in self.runs)

    def compute_mean(self, metric: str) -> float | None:
        statistics = self.compute_statistics(metric)
        return statistics.mean if statistics else None

    @cached_property
    def seconds(self) -> float | None:
        """The mean time to train and test; None if the runs only evaluated a checkpoint."""
        times = compute_statistics(run.seconds for run in self.runs if not run.is_evaluation_only)
        return times.mean if times else None


@dataclass(eq=False)
class Comparison:
    title: str
    data_hashes: dict[str, str]
    protocol: dict[str, Any]  # the entries that affect test metrics, by dotted key
    metric: str  # without the `val/` or `test/` prefix
    swept_keys: list[str]  # the options that distinguish the rows
    rows: list[Row]  # best first by `validation_metric`; rows without it are last

    @property
    def runs(self) -> list[Run]:
        return [run for row in self.rows for run in row.runs]

    @property
    def validation_metric(self) -> str:
        return f"val/{self.metric}"

    @property
    def test_metric(self) -> str:
        return f"test/{self.metric}"

    @cached_property
    def metric_names(self) -> list[str]:
        return list(dict.fromkeys(name for run in self.runs for name in run.metrics))

    @property
    def best_row(self) -> Row | None:
        return self.rows[0] if self.validation_metric in self.metric_names else None


def compare_runs(
    runs: Sequence[Run], metric: str | None = None
) -> tuple[list[Comparison], list[ExcludedRun]]:
    """Return the comparisons, largest first, and the runs that were excluded as duplicates."""
    groups = defaultdict(list)
    for run in runs:
        groups[json.dumps(_get_test_conditions(run), sort_keys=True)].append(run)
    comparisons, excluded_runs = [], []
    for conditions, group in groups.items():
        duplicates = _find_duplicates(group)
        excluded_runs += [ExcludedRun(run.name, reason) for run, reason in duplicates.items()]
        rows = group_by_setting(run for run in group if run not in duplicates)
        data_hashes, protocol = json.loads(conditions)
        comparisons.append(_build_comparison(rows, data_hashes, protocol, metric))
    _disambiguate_titles(comparisons)
    return sorted(comparisons, key=lambda comparison: -len(comparison.rows)), excluded_runs


def group_by_setting(runs: Iterable[Run]) -> list[Row]:
    rows: dict[frozenset, Row] = {}
    for run in runs:
        rows.setdefault(frozenset(run.options.items()), Row(run.options)).runs.append(run)
    return list(rows.values())


def is_dataset_option(key: str) -> bool:
    return key.startswith("data.") and key != "data.batch_size"


def _get_test_conditions(run: Run) -> tuple[dict[str, str], dict[str, Any]]:
    """Return the data hashes and the protocol entries that comparable runs have in common."""
    protocol = run.summary.protocol
    test_protocol = flatten_config(
        {key: value for key, value in protocol.items() if key not in _TRAINING_PROTOCOL_KEYS}
    )
    for key, split in flatten_config({"fitted_on": protocol.get("fitted_on")}).items():
        if re.search(r"\btest\b", str(split)):
            test_protocol[key] = split
    return select_split_hashes(run.summary.provenance.data_hashes), test_protocol


def _build_comparison(
    rows: list[Row],
    data_hashes: dict[str, str],
    protocol: dict[str, Any],
    requested_metric: str | None,
) -> Comparison:
    metric = _select_ranking_metric(rows, requested_metric)
    swept_keys = find_swept_keys([row.options for row in rows])
    for row in rows:
        row.label = format_label(row.options, swept_keys)
    # Ties are ordered by their options, never by a test metric.
    rows.sort(key=lambda row: [get_sort_key(row.options.get(key)) for key in swept_keys])
    rows.sort(key=lambda row: _compute_validation_score(row, metric), reverse=True)
    title = ", ".join(sorted({format_value(row.options.get("data.name")) for row in rows}))
    return Comparison(title, data_hashes, protocol, metric, swept_keys, rows)


def _find_duplicates(runs: list[Run]) -> dict[Run, str]:
    """Map each run that must not count as another seed to the reason."""
    training_runs = [run for run in runs if not run.is_evaluation_only]
    latest_runs: dict[tuple, Run] = {}
    duplicates = {}
    for run in sorted(runs, key=lambda run: -run.modification_time):
        setting_and_seed = frozenset(run.options.items()), str(run.config.get("seed"))
        if run.is_evaluation_only and (source := _find_evaluated_run(run, training_runs)):
            duplicates[run] = f"evaluates {source.name} again, with the same metric values"
        elif (latest := latest_runs.setdefault(setting_and_seed, run)) is not run:
            duplicates[run] = f"{latest.name} is a later run with the same setting and seed"
    return duplicates


def _find_evaluated_run(evaluation: Run, training_runs: list[Run]) -> Run | None:
    """Return a training run with the model, seed and metric values of `evaluation`."""
    for run in training_runs:
        if _get_model_and_seed(run) == _get_model_and_seed(evaluation) and all(
            isclose(value, run.metrics.get(name, inf), rel_tol=1e-4, abs_tol=1e-4)
            for name, value in evaluation.metrics.items()
        ):
            return run
    return None


def _get_model_and_seed(run: Run) -> dict[str, Any]:
    return {
        key: value for key, value in run.config.items() if key == "seed" or key.startswith("model.")
    }


def _select_ranking_metric(rows: list[Row], requested_metric: str | None) -> str:
    """Return `requested_metric` if any row has it, and otherwise the most frequent metric.

    Among equally frequent metrics, the one that selected the best epoch most often is used.
    """
    runs = [row.runs[0] for row in rows]
    test_counts, validation_counts = _count_metrics(runs, "test/"), _count_metrics(runs, "val/")
    if requested_metric and requested_metric in test_counts + validation_counts:
        return requested_metric
    counts = test_counts or validation_counts
    selection_counts = Counter(str(run.summary.protocol.get("selected_by")) for run in runs)
    candidates = [name for name in _PREFERRED_METRICS if name in counts] or list(counts)
    return max(
        candidates,
        key=lambda name: (counts[name], selection_counts[f"select/{name}"]),
        default="mrr",
    )


def _count_metrics(runs: list[Run], prefix: str) -> Counter[str]:
    names = (name for run in runs for name in run.metrics)
    return Counter(name.removeprefix(prefix) for name in names if name.startswith(prefix))


def _compute_validation_score(row: Row, metric: str) -> float:
    mean = row.compute_mean(f"val/{metric}")
    return -inf if mean is None else get_metric_sign(metric) * mean


def _disambiguate_titles(comparisons: list[Comparison]) -> None:
    """Append distinguishing attributes to titles that several comparisons have."""
    groups = defaultdict(list)
    for comparison in comparisons:
        groups[comparison.title].append(comparison)
    for group in groups.values():
        if len(group) == 1:
            continue
        attribute_sets = [_collect_attributes(comparison) for comparison in group]
        keys = _select_distinguishing_keys(attribute_sets)
        for comparison, attributes in zip(group, attribute_sets, strict=True):
            if parts := [f"{key}={attributes[key]}" for key in keys if key in attributes]:
                comparison.title += f" ({', '.join(parts)})"


def _collect_attributes(comparison: Comparison) -> dict[str, str]:
    """In order of preference for a title: constant data options, the protocol, the hashes."""
    configs = [run.config for run in comparison.runs]
    data_options = {
        key: str(value)
        for key, value in configs[0].items()
        if is_dataset_option(key)
        and isinstance(value, str | int | float)
        and all(config.get(key) == value for config in configs)
    }
    protocol = {key: str(value) for key, value in comparison.protocol.items()}
    hashes = {f"{split} hash": digest[:8] for split, digest in comparison.data_hashes.items()}
    return data_options | protocol | hashes


def _select_distinguishing_keys(attribute_sets: list[dict[str, str]]) -> list[str]:
    """Greedily select each key that increases the number of distinct value tuples."""
    selected_keys, distinct_count = list[str](), 1
    for key in dict.fromkeys(key for attributes in attribute_sets for key in attributes):
        keys = [*selected_keys, key]
        count = len({tuple(map(attributes.get, keys)) for attributes in attribute_sets})
        if count > distinct_count:
            selected_keys, distinct_count = keys, count
    return selected_keys
