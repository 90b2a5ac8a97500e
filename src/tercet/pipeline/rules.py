"""Mines or loads a run's rules, from the source that the `rules` config group selects."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from tercet.common.errors import TercetError
from tercet.config.rules import RuleSettings, list_dataset_rule_files
from tercet.data.settings import DataSettings
from tercet.graph.graph import Graph, SplitPolicy
from tercet.graph.id_mapping import look_up_ids
from tercet.models.readout import extract_rules
from tercet.pipeline.inheritance import GraphLoader, check_held_out_facts, inherit_split_policy
from tercet.readers import Source
from tercet.rules.axioms import generate_axioms
from tercet.rules.concepts import read_is_a
from tercet.rules.counting import DEFAULT_BUDGET, measure_rules
from tercet.rules.grounding import index_training_facts
from tercet.rules.language import NONE, Rules, encode_directed_relation
from tercet.rules.reading import read_rule_lines, read_rules
from tercet.rules.selection import mine_and_select
from tercet.rules.typed import mine_typed_rules
from tercet.serving.checkpoint import load_checkpoint
from tercet.serving.rule_set import DataFingerprint

# The edges traversed per direction to measure all closed rules that lack statistics.
_MEASUREMENT_EDGE_BUDGET = 10**9
_UNKNOWN_RELATION = NONE - 1  # marks an atom whose relation the target graph lacks


def load_rules(settings: RuleSettings, data: DataSettings, graph: Graph, seed: int) -> Rules | None:
    """Return the rules by descending weight, with statistics on the training facts."""
    paths = {option: Path(path) for option, path in settings.get_absolute_paths().items()}
    if settings.name == "none":
        return None
    if settings.name == "mined":
        return mine_and_select(index_training_facts(graph), graph.valid, settings, seed)
    if settings.name == "axioms":
        return generate_axioms(index_training_facts(graph), settings.smoothing, seed)
    if settings.name == "typed":
        is_a_path = paths.get("is_a")
        is_a_pairs = read_is_a(is_a_path, graph.relations, settings.encoding) if is_a_path else None
        return mine_typed_rules(graph, settings.thresholds, settings.min_support, is_a_pairs)
    if settings.name == "checkpoint":
        rules = _load_checkpoint_rules(paths["path"], settings, graph)
    else:
        sources = _list_rule_files(settings, data)
        rules = Rules.concatenate(
            [_load_rule_file(source, settings.encoding, graph) for source in sources]
        )
    return _fill_missing_statistics(rules, graph, seed).sort_by_weight()


def load_graph_for_rules(
    settings: RuleSettings, data: DataSettings, policy: SplitPolicy, load_graph: GraphLoader
) -> Graph:
    """Load the graph, if possible with held-out facts that stored rules were not learned from."""
    if settings.name == "checkpoint":
        path = settings.get_absolute_paths()["path"]
        checkpoint = load_checkpoint(path)
        if checkpoint.config["data"].get("split_seed", 0) != data.split_seed:
            # Under another seed, keeping its facts in train would leave few facts to hold out.
            check_held_out_facts(load_graph(policy), checkpoint, path)
        return load_graph(inherit_split_policy(policy, checkpoint, load_graph))
    graph = load_graph(policy)
    for source in _list_rule_files(settings, data) if graph.holdout_splits else ():
        _, comments = read_rule_lines(source, settings.encoding)
        rule_fingerprint = DataFingerprint.from_comments(comments)
        graph_fingerprint = DataFingerprint.from_graph(graph)
        if (
            rule_fingerprint
            and rule_fingerprint != graph_fingerprint
            and rule_fingerprint.all_facts == graph_fingerprint.all_facts
        ):
            # The same facts, split differently: the other split method may reproduce the split.
            permuted_graph = load_graph(replace(policy, method="permutation"))
            if DataFingerprint.from_graph(permuted_graph) == rule_fingerprint:
                return permuted_graph
    return graph


def _list_rule_files(settings: RuleSettings, data: DataSettings) -> list[Source]:
    if settings.name == "file":
        return [Source(Path(settings.get_absolute_paths()["path"]))]
    return list_dataset_rule_files(data) if settings.name == "dataset" else []


def _load_rule_file(source: Source, encoding: str, graph: Graph) -> Rules:
    """Read rules. Their statistics are retained only if they were measured on the same split."""
    rule_file = read_rules(source, graph.entities, graph.relations, encoding)
    graph.notes += rule_file.notes
    if (rule_fingerprint := DataFingerprint.from_comments(rule_file.comments)) is None:
        return _clear_statistics(rule_file.rules)
    graph_fingerprint = DataFingerprint.from_graph(graph)
    if rule_fingerprint == graph_fingerprint:
        return rule_file.rules
    if rule_fingerprint.all_facts == graph_fingerprint.all_facts:
        raise TercetError(
            f"{source} was mined from facts that this run holds out, which would inflate its "
            "results. Mine again with this run's data.split_seed and data.held_out and without "
            "--all-facts, or use rules=mined."
        )
    if rule_fingerprint.train != graph_fingerprint.train:
        graph.notes.append(
            f"{source} comes from other facts than this run's. If they include its valid or test "
            "facts, the results are inflated."
        )
    return _clear_statistics(rule_file.rules)


def _load_checkpoint_rules(path: Path, settings: RuleSettings, graph: Graph) -> Rules:
    """Extract the rules of the model at `path`, and translate them to the ids of `graph`."""
    checkpoint = load_checkpoint(path)
    check_held_out_facts(graph, checkpoint, path)
    source_graph = checkpoint.model.graph
    source_rules = extract_rules(checkpoint.model, settings)
    rules = source_rules.remap_constants(source_graph.entities, graph.entities)
    rules = _remap_relations(rules, source_graph.relations, graph.relations)
    if not len(rules):
        raise TercetError(
            f"{path} gives {len(source_rules):,} rules, and none in this graph's names."
        )
    if dropped_count := len(source_rules) - len(rules):
        graph.notes.append(
            f"{path}: left out {dropped_count:,} rules with names that this graph lacks."
        )
    if DataFingerprint.from_graph(source_graph).train == DataFingerprint.from_graph(graph).train:
        return rules
    return _clear_statistics(rules)


def _remap_relations(rules: Rules, source_names: list[str], target_names: list[str]) -> Rules:
    """Translate relation ids by name, and drop rules with a relation not in `target_names`."""
    target_ids = look_up_ids(pl.Series(source_names), pl.Enum(target_names)).numpy()[:, None]
    directed_ids = encode_directed_relation(target_ids, np.arange(2))
    directed_ids = np.where(target_ids < 0, _UNKNOWN_RELATION, directed_ids)
    id_map = np.append(directed_ids, NONE).astype(np.int32)  # so the index NONE, -1, maps to NONE
    rules = replace(rules, head=id_map[rules.head], body=id_map[rules.body])
    return rules[(rules.head != _UNKNOWN_RELATION) & (rules.body != _UNKNOWN_RELATION).all(1)]


def _clear_statistics(rules: Rules) -> Rules:
    """Mark `rules` for `_fill_missing_statistics`."""
    return replace(rules, support=np.full_like(rules.support, np.nan))


def _fill_missing_statistics(rules: Rules, graph: Graph, seed: int) -> Rules:
    """Measure the rules whose support or confidence is NaN, and move them to the end."""
    is_unmeasured = np.isnan(rules.support + rules.confidence)
    if not is_unmeasured.any():
        return rules
    closed_rule_count = max(rules.closed[is_unmeasured].sum(), 1)
    budget = min(DEFAULT_BUDGET, _MEASUREMENT_EDGE_BUDGET / closed_rule_count)
    measured_rules = measure_rules(rules[is_unmeasured], index_training_facts(graph), budget, seed)
    return Rules.concatenate([rules[~is_unmeasured], measured_rules])
