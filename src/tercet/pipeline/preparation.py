"""Loads a run's graph and rules. The jobs of a sweep do each once and share the result."""

import hashlib
from collections.abc import Mapping
from typing import Any

from tercet.common.cache import get_or_compute
from tercet.common.errors import TercetError
from tercet.config.rules import RuleSettings
from tercet.data.loading import build_graph_from_frames, load_graph
from tercet.data.settings import DataSettings
from tercet.graph.graph import Graph, SplitPolicy
from tercet.pipeline.rules import load_rules
from tercet.pipeline.trainer import get_launcher_rank
from tercet.rules.language import Rules
from tercet.search.loading import load_click_graph


def load_dataset(
    data: DataSettings,
    descriptions: bool = False,
    split_policy: SplitPolicy | None = None,
    frames: Mapping[str, Any] | None = None,
) -> Graph:
    """The triples or the click log that `data` names, or else those of `frames` by split."""
    if data.kind != "triples":
        graph = load_click_graph(data, frames)
        graph.split_policy = split_policy or SplitPolicy()
        return graph
    if frames is None:
        return load_graph(data, descriptions, split_policy)
    return build_graph_from_frames(frames, data, split_policy)


def prepare_graph(
    data: DataSettings, descriptions: bool = False, split_policy: SplitPolicy | None = None
) -> Graph:
    """`load_dataset` through the sweep's cache. Each job gets a copy, to which it may add notes."""
    policy = split_policy or SplitPolicy()
    inherited_digest = hashlib.sha256(policy.inherited_hashes.numpy().data).hexdigest()
    key = f"graph {descriptions} {_build_data_key(data)} {policy.method} {inherited_digest}"
    return get_or_compute(key, lambda: load_dataset(data, descriptions, policy))


def prepare_rules(settings: RuleSettings, data: DataSettings, graph: Graph, seed: int) -> Rules:
    """`load_rules` through the sweep's cache, with its notes. `graph` may have inferred facts."""
    if settings.seconds and get_launcher_rank() is not None:
        raise TercetError(
            "Under torchrun each process mines for itself, and with rules.seconds they would find "
            "different rules. Set rules.effort instead."
        )
    note_count = len(graph.notes)

    def load_rules_with_notes() -> tuple[Rules | None, list[str]]:
        return load_rules(settings, data, graph, seed), graph.notes[note_count:]

    train_digest = hashlib.sha256(graph.train.numpy().tobytes()).hexdigest()
    key = f"rules {settings.model_dump_json()} {_build_data_key(data)} {seed} {train_digest}"
    rules, graph.notes[note_count:] = get_or_compute(key, load_rules_with_notes)
    assert rules is not None
    return rules


def _build_data_key(data: DataSettings) -> str:
    return data.model_dump_json(exclude={"batch_size"})
