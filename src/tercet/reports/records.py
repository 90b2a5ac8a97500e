"""The compact record of a run from which reproduction tables are built: one line of JSON."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import BaseModel

from tercet.config.canonical import TARGET_KEY, canonicalize_config
from tercet.config.composition import compose_config, flatten_config
from tercet.reports.options import Options, OptionValue, extract_options
from tercet.reports.published import format_fingerprint, load_catalog
from tercet.reports.runs import Run
from tercet.results.baseline import select_split_hashes

_RECORDED_METRICS = {
    *("mrr", "mr", "hits@1", "hits@10", "accuracy", "map", "wmap", "ece", "rule_precision")
}
_OMITTED_METRIC_VARIANTS = {"raw", "head", "tail", "pessimistic"}


class RunRecord(BaseModel):
    command: str  # the overrides that identify the run, such as `experiment=ntn_fb13`
    options: dict[str, OptionValue] = {}  # the swept options, and those that differ from `command`
    seed: int
    commit: str | None
    metrics: dict[str, float]
    seconds: float | None = None
    gpu: str | None = None
    rounded: bool = False  # the run's results file is lost; `metrics` are its printed values


def build_run_record(run: Run, command: str, swept_keys: Collection[str] = ()) -> RunRecord:
    """Record `run` as a result of `command`, which sweeps the options or groups in `swept_keys`."""
    options = extract_options(run.config)
    swept_values = {
        key: options[option_key]
        for key in swept_keys
        for option_key in (key, f"{key}.name")
        if option_key in options
    }
    # The values that a swept group's choice brings are part of the expected config.
    group_choices = [f"{key}={value}" for key, value in swept_values.items() if key not in options]
    expected_config = compose_config([*command.split(), *group_choices])
    recorded_options = find_config_differences(run, expected_config) | swept_values
    if _has_modified_benchmark(run):
        recorded_options["data.files"] = "other than the published ones"
    commit = run.summary.provenance.commit
    return RunRecord(
        command=command,
        options=recorded_options,
        seed=run.config["seed"],
        commit=commit and commit[:7] + commit[40:],  # the short hash, and any `-dirty` suffix
        metrics={
            name: round(value, 4) for name, value in run.metrics.items() if _is_recorded(name)
        },
        seconds=run.seconds and round(run.seconds, 1),
        gpu=run.summary.provenance.hardware.get("gpu"),
    )


def find_config_differences(run: Run, expected_config: Mapping[str, Any]) -> dict[str, OptionValue]:
    """Return the options of `run` that differ from the nested `expected_config`.

    An option that only one of them has is ignored, because releases add and remove options,
    unless its absence is itself a setting: no scheduler, no user class, no Trainer argument.
    """
    actual = extract_options(run.config)
    expected = extract_options(flatten_config(canonicalize_config(expected_config)))
    differences = {
        key: value
        for key, value in actual.items()
        if (expected[key] != value if key in expected else _is_user_extension(key, actual))
    }
    for key in expected:
        if key not in actual and (key == "scheduler.name" or key.endswith(f".{TARGET_KEY}")):
            differences[key] = "none"
    differences.pop("tasks", None)  # it selects the metrics, and does not change their values
    return differences


def _is_user_extension(key: str, options: Options) -> bool:
    group = key.partition(".")[0]
    return group in ("scheduler", "trainer") or f"{group}.{TARGET_KEY}" in options


def _has_modified_benchmark(run: Run) -> bool:
    """Whether `data.name` is a published dataset, but the run's data has other hashes."""
    dataset = load_catalog()["data"].get(str(run.config.get("data.name")), {})
    fingerprint = format_fingerprint(select_split_hashes(run.summary.provenance.data_hashes))
    return bool(dataset.get("hashes")) and fingerprint not in dataset["hashes"]


def _is_recorded(metric: str) -> bool:
    *prefixes, name = metric.split("/")
    return (
        name in _RECORDED_METRICS
        and _OMITTED_METRIC_VARIANTS.isdisjoint(prefixes)
        and ("test" in prefixes or prefixes == ["val"])
    )
