"""The metrics of the `frequency` model on a run's data and tasks, computed once and cached.

They are stored with each run, because a report may be built on a machine without the data.
"""

from collections.abc import Iterable, Mapping
from copy import copy
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from tercet.common.cache import JSON_CODEC, get_or_compute_entry, read_entry

if TYPE_CHECKING:  # reports read the cache without PyTorch
    from tercet.evaluation.suite import EvaluationSuite

_FEATURE_HASH_KEYS = ("descriptions", "vectors")  # hashed with the data, but read only by models


def select_split_hashes(hashes: Mapping[str, str]) -> dict[str, str]:
    """Return the graph hashes that identify the training and evaluation facts."""
    return {key: digest for key, digest in hashes.items() if key not in _FEATURE_HASH_KEYS}


def compute_frequency_baseline(
    suite: EvaluationSuite, device: str = "cpu"
) -> dict[str, Any] | None:
    """Return `metrics` and `per_relation` as in results.json, if there is a test split."""
    if not len(suite.graph.test_graph.test):
        return None
    if suite.restriction or suite.replaced_facts:  # which the cache key does not describe
        return _evaluate_baseline(suite, device)
    key = _build_cache_key(suite.graph.hashes, suite.tasks, suite.settings.blend)
    return get_or_compute_entry(
        "baselines", key, lambda: _evaluate_baseline(suite, device), JSON_CODEC
    )


def read_cached_baseline(
    hashes: Mapping[str, str], tasks: Iterable[str], blend: bool
) -> dict[str, Any] | None:
    return read_entry("baselines", _build_cache_key(hashes, tasks, blend), JSON_CODEC)


def _build_cache_key(hashes: Mapping[str, str], tasks: Iterable[str], blend: bool) -> list[Any]:
    return [version("tercet"), select_split_hashes(hashes), sorted(tasks), blend]


def _evaluate_baseline(suite: EvaluationSuite, device: str) -> dict[str, Any]:
    from tercet.evaluation.task import Report
    from tercet.models.symbolic.frequency import Frequency

    suite = copy(suite)
    suite.validation_fraction = 1.0  # without a run's time budget
    model = Frequency(suite.graph).to(device)
    if suite.calibration_tasks & {*suite.tasks}:
        suite.calibrate_scorer(model)
    test_model = Frequency(suite.graph.test_graph).to(device)
    test_model.load_state_dict(model.state_dict())
    test_model.extras = model.extras
    report = Report()
    for task in suite.build_tasks("test", suite.tasks):
        report.merge_report(task.run(test_model))
    return {"metrics": report.metrics, "per_relation": report.per_relation}
