"""Rules with names, and the fingerprint of the facts that they were measured on."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
import polars as pl
import torch
from torch import Tensor

from tercet.common.errors import build_unknown_name_error
from tercet.common.files import open_output
from tercet.graph.graph import Graph
from tercet.rules.language import Rules
from tercet.rules.writing import (
    build_rule_table,
    can_export_to_anyburl,
    format_anyburl_rules,
    format_tercet_rules,
)
from tercet.serving.formats import choose_rule_format
from tercet.serving.labels import DisplayNames, sanitize_text
from tercet.serving.protection import check_output_path

_RULES_IN_REPR = 10


class DataFingerprint(NamedTuple):
    """Digests of the training facts, without and with those that were held out of them."""

    train: str
    all_facts: str

    @classmethod
    def from_graph(cls, graph: Graph, held_out: Tensor | None = None) -> Self:
        """`held_out` [n, 3] defaults to the facts of `graph.holdout_splits`."""
        splits = map(graph.get_facts, graph.holdout_splits) if held_out is None else [held_out]
        return cls(_compute_fact_digest(graph), _compute_fact_digest(graph, *splits))

    @classmethod
    def from_comments(cls, comments: Iterable[str]) -> Self | None:
        """The fingerprint in the comments of a rule file, if there is one."""
        match = re.search(r"Measured on the facts (\w+), out of (\w+)\.", "\n".join(comments))
        return cls(*match.groups()) if match else None

    def __str__(self) -> str:
        return f"Measured on the facts {self.train}, out of {self.all_facts}."


def _compute_fact_digest(graph: Graph, *held_out: Tensor) -> str:
    entity_count = graph.count_entities_up_to_split("train")
    relation_count = graph.count_relations_up_to_split("train")
    heads, relations, tails = torch.cat([graph.train, *held_out]).numpy().T
    keys = np.sort((heads * relation_count + relations) * entity_count + tails)
    distinct_keys = keys[np.diff(keys, prepend=-1) > 0]
    names = json.dumps([graph.entities[:entity_count], graph.relations[:relation_count]])
    return hashlib.sha256(names.encode() + distinct_keys.tobytes()).hexdigest()[:16]


@dataclass(repr=False)
class RuleSet:
    """Rules by descending weight, from `tercet.mine` or `Predictor.rules`.

    `len` gives the number of rules, and a slice is another `RuleSet`.

    Attributes:
        rules: The rules, with ids instead of names.
        entities: The entity names, by id.
        relations: The relation names, by id.
        fingerprint: Identifies the facts that the rules were measured on.
        notes: What reading the data skipped or assumed.
        input_paths: The files that `save` refuses to overwrite.
        labels: The entity labels, by id, if the graph has any.
        relation_labels: The relation labels, by id, if the graph has any.
    """

    rules: Rules
    entities: list[str]
    relations: list[str]
    fingerprint: DataFingerprint
    notes: list[str] = field(default_factory=list)
    input_paths: list[Path] = field(default_factory=list)
    labels: list[str] | None = None
    relation_labels: list[str] | None = None

    def __len__(self) -> int:
        return len(self.rules)

    def __getitem__(self, index: slice) -> Self:
        if not isinstance(index, slice):
            raise TypeError(f"The index must be a slice; got {index!r}. For one rule, use table().")
        return replace(self, rules=self.rules[index])

    def table(self) -> pl.DataFrame:
        """Convert the rules to a table.

        Returns:
            One row per rule, with its text in `rule`, its `weight` and its quality measures.
            If the graph has labels, `rule_label` is the text with a label beside each name.
        """
        table = build_rule_table(self.rules, self.entities, self.relations).fill_nan(None)
        if not (self.labels or self.relation_labels):
            return table
        entities = DisplayNames(self.entities, self.labels)
        relations = DisplayNames(self.relations, self.relation_labels)
        labelled_rules = build_rule_table(self.rules, entities, relations)["rule"]
        return table.insert_column(1, labelled_rules.alias("rule_label"))

    def format_lines(self) -> list[str]:
        """Format the rules for a terminal.

        Returns:
            One line per rule, with its weight and its labelled text. This is not a rule file.
        """
        table = self.table()
        rows = table.select("weight", "rule_label" if "rule_label" in table else "rule").iter_rows()
        return [f"{weight:.3f}  {sanitize_text(rule)}" for weight, rule in rows]

    def save(
        self, path: Path | str | None, format: Literal["tercet", "anyburl"] | None = None
    ) -> int:
        """Write a rule file.

        Args:
            path: The output file, or None for standard output.
            format: By default, "tercet". "anyburl" omits the rules that it cannot express.

        Returns:
            The number of rules written.

        Raises:
            TercetError: If `path` is one of `input_paths`, a checkpoint or a file of a run.
        """
        output_path = None if path is None else Path(path).expanduser()
        check_output_path(output_path, self.input_paths)
        rule_format = choose_rule_format(output_path, format)
        rules, names = self.rules, (self.entities, self.relations)
        if rule_format == "anyburl":
            rules = rules[can_export_to_anyburl(rules)]
            chunks = format_anyburl_rules(rules, *names)
        elif rule_format == "tercet":
            chunks = format_tercet_rules(rules, *names, [str(self.fingerprint)])
        else:
            raise build_unknown_name_error("rule format", rule_format, ("tercet", "anyburl"))
        with open_output(output_path) as stream:
            stream.writelines(chunks)
        return len(rules)

    def __repr__(self) -> str:
        return "\n".join([f"{len(self):,} rules", *self[:_RULES_IN_REPR].format_lines()])
