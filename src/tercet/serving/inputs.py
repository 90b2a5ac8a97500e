"""Converting the arguments of the Python API to frames and graphs."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from tercet.common.errors import TercetError
from tercet.data.assembly import assemble_graph
from tercet.data.loading import read_inference_graph
from tercet.graph.graph import Graph
from tercet.graph.id_mapping import COLUMNS, build_graph
from tercet.graph.inductive import remap_relations
from tercet.readers import Format, ReaderContext, read_frame, read_frame_edges


def convert_to_inference_graph(facts: Any, training_graph: Graph) -> Graph:
    """The graph of `facts`, with the relation ids of `training_graph`.

    A relation keeps its label from `training_graph` unless `facts` gives it one.
    """
    graph, relations = _convert_to_graph(facts), training_graph.relations
    labels_by_name = {
        name: label
        for source in (training_graph, graph)
        for name, label in zip(source.relations, source.relation_labels or (), strict=False)
        if label
    }
    labels = [labels_by_name.get(name, "") for name in relations]
    return replace(
        remap_relations(graph, relations), relation_labels=labels if any(labels) else None
    )


def _convert_to_graph(facts: Any) -> Graph:
    """The training facts and false triples of a path, a Graph, a DataFrame or a list of triples."""
    if isinstance(facts, str | Path):
        facts = read_inference_graph(str(facts), Format())
    if isinstance(facts, Graph):
        entities = facts.entities[: facts.count_entities_up_to_split("train")]
        false_triples = facts.false_triples[facts.false_triples[:, ::2].amax(1) < len(entities)]
        return Graph(
            entities,
            facts.relations,
            facts.train,
            false_triples=false_triples,
            notes=facts.notes,
            labels=facts.labels and facts.labels[: len(entities)],
            types=facts.types and facts.types[: len(entities)],
            relation_labels=facts.relation_labels,
        )
    if hasattr(facts, "columns"):
        context = ReaderContext(reads_attributes=True, weight_column=False)
        edges = read_frame_edges(facts, "The DataFrame", context)
        return assemble_graph({"train": [edges]}, context.notes)
    return build_graph({"train": convert_to_frame(facts)})


def convert_to_frame(triples: Any, blanks: bool = False) -> pl.DataFrame:
    """String columns head, relation and tail, and the `line` that errors cite."""
    if isinstance(triples, pl.DataFrame) and {"line", "label", *COLUMNS} == set(triples.columns):
        return triples  # the output of a reader
    if hasattr(triples, "columns"):
        return read_frame(triples, "The DataFrame", ReaderContext(allows_empty_names=blanks))
    rows = []
    for number, triple in enumerate(triples, 1):
        if isinstance(triple, str) or len(triple) != 3:
            raise TercetError(f"Item {number} is not a (head, relation, tail) triple: {triple!r}.")
        rows.append((number, *("" if name is None else str(name) for name in triple)))
    return pl.DataFrame(rows, {"line": pl.Int64} | dict.fromkeys(COLUMNS, pl.String), orient="row")
