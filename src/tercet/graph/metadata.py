"""The labels, types and descriptions of a graph's names."""

import re
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from tercet.graph.graph import Graph

RDF_TYPE = "http://www.w3.org/1999/02/22-rdf-syntax-ns#type"


def attach_nodes(graph: Graph, nodes: pl.DataFrame) -> Graph:
    """`graph` with the attributes in `nodes`, whose rows for other ids are ignored.

    Args:
        nodes: The nullable string columns `id`, `label`, `description`, `type` and `space`. An
            entity gets its first label and description, and all its types, or else its ID space.
    """
    entities = pl.DataFrame({"id": graph.entities}).with_row_index("entity")
    nodes = nodes.join(entities, "id", maintain_order="left").drop("id")

    def align_column(rows: pl.DataFrame, column: str) -> pl.Series:
        """The first non-null value of `column` for each entity, or null."""
        values = rows.select("entity", column).drop_nulls().unique("entity", keep="first")
        return entities.select("entity").join(values, "entity", "left", maintain_order="left")[
            column
        ]

    def convert_to_list(values: pl.Series) -> list[str] | None:
        return values.fill_null("").to_list() if values.count() else None

    type_rows = nodes.select("entity", "type").drop_nulls()
    if type_rows["entity"].n_unique() < len(type_rows):
        type_rows = type_rows.unique().group_by("entity").agg(pl.col("type").str.join("|"))
    type_texts = convert_to_list(
        align_column(type_rows, "type").fill_null(align_column(nodes, "space"))
    )
    types_by_text = {text: _split_types(text) for text in set(type_texts or ())}
    return replace(
        graph,
        labels=convert_to_list(align_column(nodes, "label")),
        types=[types_by_text[text] for text in type_texts] if type_texts else None,
        descriptions=convert_to_list(align_column(nodes, "description")),
        hashes_descriptions=False,
    )


def add_rdf_types(graph: Graph) -> Graph:
    """`graph` with the classes of its `rdf:type` facts as types.

    Only training facts count: a type from a held-out fact would reveal that fact's answer.
    """
    if RDF_TYPE not in graph.relations:
        return graph
    facts = graph.train[graph.train[:, 1] == graph.relations.index(RDF_TYPE)]
    class_names = {
        class_id: (graph.labels and graph.labels[class_id])
        or re.split(r"[/#]", graph.entities[class_id].rstrip("/#"))[-1]
        for class_id in facts[:, 2].unique().tolist()
    }
    types = list(graph.types or [[]] * len(graph.entities))
    for entity_id, class_id in facts[:, ::2].tolist():
        types[entity_id] = sorted({*types[entity_id], class_names[class_id]})
    return replace(graph, types=types) if class_names else graph


def copy_metadata(source: Graph, target: Graph) -> Graph:
    """`target` with the labels, types and descriptions that `source` has for the same names."""
    return replace(
        target,
        labels=reindex_values(source.labels, source.entities, target.entities, ""),
        types=reindex_values(source.types, source.entities, target.entities, []),
        descriptions=reindex_values(source.descriptions, source.entities, target.entities, ""),
        relation_labels=reindex_values(
            source.relation_labels, source.relations, target.relations, ""
        ),
        hashes_descriptions=False,
    )


def reindex_values[T](
    values: list[T] | None, names: Sequence[str], new_names: Sequence[str], default: T
) -> list[T] | None:
    """`values`, which are aligned with `names`, in the order of `new_names`."""
    if values is None:
        return None
    values_by_name = dict(zip(names, values, strict=True))
    return [values_by_name.get(name, default) for name in new_names]


def _split_types(text: str) -> list[str]:
    """Split KGX's `A|B`, Neo4j's `A;B`, APOC's `:A:B` or a printed list such as `['A', 'B']`."""
    if text.startswith("["):
        names = [name.strip("'\" ") for name in re.split(r"[\[\],|]", text)]
    else:
        names = re.split(r"[|:]" if text.startswith(":") else r"[|;]", text)
    return sorted({name.strip() for name in names} - {""})
