"""Reads the experiment presets in conf/experiment, and the metadata in their `about` sections."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, Literal, NamedTuple

from pydantic import PositiveFloat

from tercet.common.errors import build_unknown_name_error
from tercet.common.settings import Settings
from tercet.config.composition import list_choices
from tercet.config.presets import read_config_file


class EvaluationProtocol(NamedTuple):
    default_metric: str
    sentences: tuple[str, ...]  # a table that mixes protocols prints each sentence once


_RANKING_SENTENCES = (
    "Filtered ranking of each test fact's head and tail among all entities.",
    "Ties get their mean rank.",
)
PROTOCOLS = {
    "classification": EvaluationProtocol(
        "test/accuracy",
        ("Accuracy on labelled negatives, with per-relation thresholds fitted on validation.",),
    ),
    "ranking": EvaluationProtocol("test/mrr", _RANKING_SENTENCES),
    "optimistic": EvaluationProtocol(
        "test/optimistic/mrr",
        (*_RANKING_SENTENCES, "In optimistic metrics they get their best rank, as in the papers."),
    ),
    "lists": EvaluationProtocol(
        "test/mrr", ("The rank of the clicked result among ten.", "Ties get their mean rank.")
    ),
    "pooled": EvaluationProtocol(
        "test/map", ("Average precision per relation, against pooled human judgements.",)
    ),
    "rules": EvaluationProtocol(
        "test/rule_precision",
        (
            "Rule precision is the fraction of test facts among the new triples that the top "
            "rules infer, up to the rule at which these reach 10,000.",
        ),
    ),
}
_MULTI_SEED_MAX_MINUTES = 5


class ExperimentMetadata(Settings):
    """The `about` section of a preset. docs/reproducing.md documents each key."""

    system: str = ""
    published: str | None = None
    protocol: Literal["classification", "ranking", "optimistic", "lists", "pooled", "rules"] = (
        "ranking"
    )
    metric: str | None = None
    recipe: Literal["paper", "tuned", "general"] | None = None
    pretrained: str | None = None
    minutes: PositiveFloat | None = None
    gpu: bool = False
    each: bool = False
    cause: str | None = None
    note: str | None = None
    not_run: str | None = None


@dataclass(frozen=True, eq=False)
class Experiment:
    name: str
    dataset: str
    about: ExperimentMetadata
    sweep_parameters: dict[str, Any]  # `hydra.sweeper.params`; empty unless it is a grid

    @property
    def override(self) -> str:
        return f"experiment={self.name}"

    @property
    def metric(self) -> str:
        return self.about.metric or PROTOCOLS[self.about.protocol].default_metric

    @property
    def default_seed_count(self) -> int:
        return 3 if self.about.minutes and self.about.minutes <= _MULTI_SEED_MAX_MINUTES else 1


class _Preset(NamedTuple):
    dataset: str | None
    about: dict[str, Any]
    sweep_parameters: dict[str, Any]


def list_experiments(*patterns: str) -> list[Experiment]:
    """Return the experiments whose names match any of the glob `patterns`; by default, all."""
    all_names, selected_names = list_choices("experiment"), list[str]()
    for pattern in patterns or ["*"]:
        name_pattern = pattern.lower().removeprefix("experiment=")
        matches = [name for name in all_names if fnmatchcase(name, name_pattern)]
        if not matches:
            raise build_unknown_name_error("experiment", pattern, all_names)
        selected_names += matches
    return [_load_experiment(name) for name in dict.fromkeys(selected_names)]


def _load_experiment(name: str) -> Experiment:
    preset = _read_preset(name)
    about = ExperimentMetadata.parse(preset.about, f"{name}.yaml: about.")
    return Experiment(name, preset.dataset or "demo", about, preset.sweep_parameters)


@cache
def _read_preset(name: str) -> _Preset:
    """Merge a preset with its bases. Composing all presets with Hydra would take seconds."""
    config = read_config_file("experiment", name)
    dataset, about, sweep_parameters = None, dict[str, Any](), dict[str, Any]()
    for entry in config.get("defaults", ()):
        if isinstance(entry, dict):
            dataset = entry.get("override /data", dataset)
        elif entry != "_self_":
            base = _read_preset(entry)
            dataset = base.dataset or dataset
            about |= base.about
            sweep_parameters |= base.sweep_parameters
    about |= config.get("about", {})
    sweep_parameters |= config.get("hydra", {}).get("sweeper", {}).get("params", {})
    return _Preset(dataset, about, sweep_parameters)
