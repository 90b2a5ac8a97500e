"""Replaces the test split of a run's graph with the triples of another file."""

from dataclasses import replace
from pathlib import Path

import polars as pl
import torch
from torch import Tensor

from tercet.common.errors import TercetError
from tercet.graph.graph import Graph
from tercet.graph.id_mapping import COLUMNS, encode_triples
from tercet.graph.index import TripleIndex
from tercet.readers import Format, ReaderContext, Source, read_triples


def replace_test_split(graph: Graph, path: str) -> Graph:
    """`graph` with the file at `path` as its test split. Rows labelled false are its negatives."""
    if graph.inference or graph.is_event_log:
        raise TercetError("test_path needs triples over the entities of the training graph.")
    context = ReaderContext(Format())
    rows = read_triples(Source(Path(path).expanduser()), context)
    _require_known_names(rows, graph, path)
    facts, negatives = (
        encode_triples(part, graph.entities, graph.relations).unique(dim=0)
        for part in (rows.filter("label"), rows.filter(~pl.col("label")))
    )
    if not len(facts):
        raise TercetError(f"{path} has no true triple.")
    # A benchmark's own test split may overlap its training split, which its protocol accepts.
    new_facts = facts[~_find_members(facts, graph.test, graph)]
    if len(leaked := new_facts[_find_members(new_facts, graph.train, graph)]):
        head, relation, tail = leaked[0].tolist()
        example = graph.entities[head], graph.relations[relation], graph.entities[tail]
        raise TercetError(
            f"{len(leaked):,} of the {len(facts):,} facts in {path} overlap the run's training "
            f"split, such as {example}, and would inflate the results. Remove them."
        )
    notes = [*graph.notes, *context.notes]
    if valid_count := int(_find_members(new_facts, graph.valid, graph).sum()):
        notes.append(
            f"{valid_count:,} facts in {path} are validation facts, which selected and calibrated "
            "the model, so their metrics are optimistic."
        )
    return replace(graph, test=facts, test_negatives=negatives, test_parts={}, notes=notes)


def _require_known_names(rows: pl.DataFrame, graph: Graph, path: str) -> None:
    for column in COLUMNS:
        names = graph.relations if column == "relation" else graph.entities
        if len(unknown := rows.filter(~pl.col(column).is_in(names))):
            raise TercetError(
                f"{path}, line {unknown['line'][0]}: the {column} {unknown[column][0]!r} is not in "
                f"the run's graph. {len(unknown):,} rows have an unknown {column}."
            )


def _find_members(triples: Tensor, members: Tensor, graph: Graph) -> Tensor:
    """Mask [n] of the `triples` [n, 3] that are among `members` [m, 3]."""
    index = TripleIndex(members, len(graph.entities), len(graph.relations))
    return torch.isin(index.compute_keys(triples), index.keys)
