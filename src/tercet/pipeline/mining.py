"""`tercet.mine` and `tercet.precision_curve`: rules outside a training run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl
import torch

from tercet.common.errors import TercetError
from tercet.config.composition import apply_values, compose_config
from tercet.config.resuming import check_same_data, get_run_config
from tercet.config.rules import RuleSettings
from tercet.data.settings import DataSettings
from tercet.data.source import DataSource, parse_data_argument
from tercet.graph.graph import Graph, SplitPolicy
from tercet.graph.metadata import copy_metadata
from tercet.pipeline.arguments import flatten_arguments
from tercet.pipeline.preparation import load_dataset
from tercet.pipeline.rules import load_graph_for_rules, load_rules
from tercet.rules.curve import compute_precision_curve
from tercet.serving.checkpoint import load_checkpoint
from tercet.serving.protection import list_config_files
from tercet.serving.rule_set import DataFingerprint, RuleSet


def mine(
    data: Any = "demo",
    rules: str = "mined",
    *,
    all_facts: bool = False,
    seed: int = 0,
    options: Mapping[str, Any] | None = None,
    **settings: Any,
) -> RuleSet:
    """Mine rules from a graph, without training a model.

    Args:
        data: A benchmark's name, a path, a DataFrame or a dict of DataFrames, as for `train`.
        rules: A choice of the `rules` config group, such as `mined`, `typed` or `axioms`.
        all_facts: Whether to also mine the facts that a run would hold out for its missing splits.
            A run on the same data rejects such rules, because they would inflate its metrics.
        seed: The seed of the miner's sampling.
        options: Config values by dotted key, such as `{"data.held_out": 0.05}`.
        **settings: Options of the `rules` group, such as `length=2`.

    Returns:
        The rules in descending order of weight, with their statistics on the mined facts.

    Raises:
        TercetError: If the data or a setting is invalid.
    """
    source = parse_data_argument(data)
    values = flatten_arguments(settings, "rules.") | flatten_arguments(options or {})
    config = _compose_for_source(source, [f"rules={rules}"], values | {"seed": seed})
    return mine_from_config(config, source.frames, all_facts)


def compose_mining_config(
    data: str | Path, overrides: list[str], values: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the config of `model=rule_only` on `data`, a benchmark's name or a path."""
    return _compose_for_source(parse_data_argument(data), overrides, values)


def _compose_for_source(
    source: DataSource, overrides: list[str], values: Mapping[str, Any]
) -> dict[str, Any]:
    choices = [f"data={source.name or 'folder'}", "model=rule_only"]
    return compose_config([*choices, *overrides], {**source.config_values, **values})


def mine_from_config(
    config: dict[str, Any], frames: Mapping[str, Any] | None = None, all_facts: bool = False
) -> RuleSet:
    """`mine` for a resolved config, on `frames` if given and else on the config's data."""
    data = DataSettings.parse(config["data"], "data.")
    settings = RuleSettings.parse(config["rules"], "rules.")
    seed = config["seed"]
    if not isinstance(seed, int) or not 0 <= seed < 2**32:
        raise TercetError(f"seed must be an integer from 0 to 2^32 - 1; got {seed!r}.")
    if settings.name == "none":
        raise TercetError("rules=none gives no rules. Select a source, such as rules=mined.")
    settings.check_sources(data)

    def load_split_graph(policy: SplitPolicy) -> Graph:
        return load_dataset(data, split_policy=policy, frames=frames)

    if all_facts:
        graph = _merge_holdout_splits(load_split_graph(SplitPolicy()))
    else:
        graph = load_graph_for_rules(settings, data, SplitPolicy(), load_split_graph)
    if graph.holdout_splits:
        graph.notes.append("A run holds out the same facts. To mine them too, set --all-facts.")
    rules = load_rules(settings, data, graph, seed)
    assert rules is not None
    fingerprint, input_paths = DataFingerprint.from_graph(graph), list(list_config_files(config))
    return RuleSet(
        rules,
        graph.entities,
        graph.relations,
        fingerprint,
        graph.notes,
        input_paths,
        labels=graph.labels,
        relation_labels=graph.relation_labels,
    )


def _merge_holdout_splits(graph: Graph) -> Graph:
    """Return a graph whose only split has the training facts and those held out of them."""
    facts = torch.cat([graph.train, *map(graph.get_facts, graph.holdout_splits)])
    notes = [note for note in graph.notes if not note.startswith("Held out")]
    return copy_metadata(graph, Graph(graph.entities, graph.relations, facts, notes=notes))


def precision_curve(
    checkpoint: Path | str, rules: RuleSet, options: Mapping[str, Any] | None = None
) -> pl.DataFrame:
    """Measure the precision of the new triples that a checkpoint's rules infer.

    Args:
        checkpoint: The path of a checkpoint. The data that it was trained on is loaded again.
        rules: Rules for that graph, such as `tercet.load(checkpoint).rules()`.
        options: Config values by dotted key, such as `data.path` if the data has moved.

    Returns:
        One row for each rule that adds a prediction, up to about 10,000 predictions, with the
            cumulative counts `rules`, `predictions`, `in_valid` and `in_test`, and `precision`,
            which is `in_test / predictions`. Training facts do not count as predictions.

    Raises:
        TercetError: If the data has changed or has no test split, or `rules` are for another graph.
    """
    loaded_checkpoint = load_checkpoint(checkpoint)
    config = apply_values(get_run_config(loaded_checkpoint, checkpoint), options or {})
    data = DataSettings.parse(config["data"], "data.")
    has_descriptions = "descriptions" in loaded_checkpoint.hashes
    graph = load_dataset(data, has_descriptions, loaded_checkpoint.split_policy)
    check_same_data(loaded_checkpoint, graph)
    if (rules.entities, rules.relations) != (graph.entities, graph.relations):
        raise TercetError(
            f"The entities and relations of `rules` differ from those of {checkpoint}."
        )
    if not len(graph.test):
        raise TercetError("The data has no test split.")
    return compute_precision_curve(rules.rules, graph)
