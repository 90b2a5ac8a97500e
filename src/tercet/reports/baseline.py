"""The metrics of the `frequency` baseline for each row of a comparison."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, cast

from tercet.common.errors import TercetError
from tercet.config.canonical import canonicalize_config
from tercet.reports.comparison import Comparison, Row
from tercet.reports.runs import Run
from tercet.reports.schema import Metrics, RunMetrics
from tercet.results.baseline import (
    compute_frequency_baseline,
    read_cached_baseline,
    select_split_hashes,
)

# These import PyTorch, which reports need only for runs that stored no baseline.
lazy from tercet.data.settings import DataSettings
lazy from tercet.evaluation.suite import EvaluationSettings
lazy from tercet.graph.graph import SplitPolicy
lazy from tercet.pipeline.preparation import load_dataset
lazy from tercet.pipeline.tasks import get_data_module_class


class _BaselineKey(NamedTuple):
    """Everything that the baseline depends on, apart from the data."""

    tasks: tuple[str, ...]
    blend: bool


class Baselines:
    """Reads the baseline from any run that stored it, and otherwise computes it from the data."""

    def __init__(self, comparison: Comparison) -> None:
        self.metrics: dict[Row, Metrics] = {}
        self.errors: list[str] = []
        self._sources: dict[_BaselineKey, Run | RunMetrics | None] = {}
        for run in comparison.runs:
            if run.summary.baseline or run.config.get("model.name") == "frequency":
                self._sources.setdefault(_get_baseline_key(run), run)
        for row in comparison.rows:
            run = row.runs[0]
            key = _get_baseline_key(run)
            if key not in self._sources and comparison.test_metric in run.metrics:
                self._sources[key] = self._load_missing_baseline(run)
            source = self._sources.get(key)
            if isinstance(source, Run):
                self.metrics[row] = (source.summary.baseline or source.summary).metrics
            else:
                self.metrics[row] = source.metrics if source else {}

    def get_relation_metrics(self, row: Row) -> Mapping[str, Metrics]:
        source = self._sources.get(_get_baseline_key(row.runs[0]))
        if isinstance(source, Run):
            source = source.details.baseline or source.details
        return source.per_relation if source else {}

    def _load_missing_baseline(self, run: Run) -> RunMetrics | None:
        try:
            if "baseline" in run.summary.model_fields_set:  # the run stored null
                raise TercetError("it does not apply to this task.")
            key = _get_baseline_key(run)
            cached = read_cached_baseline(run.summary.provenance.data_hashes, key.tasks, key.blend)
            return RunMetrics.model_validate(cached or _compute_baseline(run))
        except TercetError as error:
            self.errors.append(f"No frequency baseline for {run.name}: {error}")
            return None


def _get_baseline_key(run: Run) -> _BaselineKey:
    return _BaselineKey(run.tasks, bool(run.config.get("evaluation.blend", True)))


def _compute_baseline(run: Run) -> dict[str, Any] | None:
    """Load the data of a run from a release that stored no baseline, and evaluate `frequency`."""
    data_path = run.config.get("data.path")
    uses_local_files = data_path or run.config.get("data.name") == "folder"
    if uses_local_files and not Path(str(data_path)).expanduser().exists():
        raise TercetError(
            f"the run stored none, and data.path={data_path} does not exist. "
            "Run model=frequency on that data."
        )
    print(f"Note: Computing and caching the frequency baseline for {run.name}.", file=sys.stderr)
    data_config = canonicalize_config(run.summary.config).get("data", {})
    split_policy = SplitPolicy(run.summary.protocol.get("split_method", "permutation"))
    graph = load_dataset(DataSettings.parse(data_config, "data."), split_policy=split_policy)
    if select_split_hashes(graph.hashes) != select_split_hashes(run.summary.provenance.data_hashes):
        raise TercetError("the run stored none, and its data has changed since.")
    key = _get_baseline_key(run)
    evaluation = EvaluationSettings(blend=key.blend)
    return compute_frequency_baseline(
        get_data_module_class(graph).suite_class(graph, cast(Any, key.tasks), evaluation)
    )
