"""Combines what the readers return for the files of a dataset into one Graph."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from tercet.common.errors import TercetError
from tercet.graph.graph import SPLITS, Graph
from tercet.graph.id_mapping import COLUMNS, build_graph, encode_known_triples
from tercet.graph.metadata import attach_nodes
from tercet.readers import Edges

ID_SPACE_SEPARATOR = "::"
_ENTITY_SAMPLE_SIZE = 10_000  # rows


def assemble_graph(
    edges_by_role: Mapping[str, Sequence[Edges]],
    notes: list[str],
    node_frames: Sequence[pl.DataFrame] = (),
    attaches_metadata: bool = True,
) -> Graph:
    """Build a graph whose `notes` are that list.

    Args:
        edges_by_role: By a triple field of `Graph`, or by `test-NAME` for a part of the test facts.
        node_frames: From node tables. Their labels take priority over those of the edges.
        attaches_metadata: Whether the graph gets labels, types and descriptions.
    """
    all_edges = [edges for role_edges in edges_by_role.values() for edges in role_edges]
    node_frames = [*node_frames, *(frame for edges in all_edges for frame in edges.nodes)]
    nodes = pl.concat(node_frames) if node_frames else None
    frames = {
        role: [edges.triples for edges in role_edges] for role, role_edges in edges_by_role.items()
    }
    if nodes is not None and _has_id_collisions(nodes, frames, notes):
        nodes = _qualify_ids(nodes, {"id": "space"})
        space_columns = {"head": "head_space", "tail": "tail_space"}
        frames = {
            role: [_qualify_ids(frame, space_columns) for frame in role_frames]
            for role, role_frames in frames.items()
        }
    graph = _build_labelled_graph(frames, notes)
    if not attaches_metadata:
        return graph
    if nodes is not None:
        graph = attach_nodes(graph, nodes)
        notes.append(_describe_coverage(graph))
    labels = {
        name: text for edges in all_edges[::-1] for name, text in edges.relation_labels.items()
    }
    if labels:
        graph.relation_labels = [labels.get(name, "") for name in graph.relations]
    return graph


def sample_entity_ids(train_edges: Sequence[Edges]) -> pl.Series:
    """The distinct heads and tails of evenly spaced rows."""
    pairs = pl.concat(edges.triples.select("head", "tail") for edges in train_edges)
    pairs = pairs.gather_every(len(pairs) // _ENTITY_SAMPLE_SIZE + 1)
    return pl.concat([pairs["head"], pairs["tail"]]).unique()


def _has_id_collisions(
    nodes: pl.DataFrame, frames: Mapping[str, Sequence[pl.DataFrame]], notes: list[str]
) -> bool:
    """Whether the triples use ID spaces, and some id is in more than one space."""
    all_frames = [frame for role_frames in frames.values() for frame in role_frames]
    if not any("head_space" in frame or "tail_space" in frame for frame in all_frames):
        return False
    pairs = nodes.select("space", "id").drop_nulls().unique()
    collisions = pairs.filter(pl.col("id").is_duplicated()).sort("id", "space")
    if len(collisions):
        notes.append(
            f"{collisions['id'].n_unique():,} ids are in more than one ID space, so each id gets "
            f"its space as a prefix, as in {ID_SPACE_SEPARATOR.join(collisions.row(0))!r}."
        )
    return len(collisions) > 0


def _qualify_ids(frame: pl.DataFrame, space_columns: Mapping[str, str]) -> pl.DataFrame:
    """Prefix each id column, a key of `space_columns`, with its ID space where it has one."""
    return frame.with_columns(
        pl.concat_str(
            pl.col(space).str.strip_chars().replace("", None),
            column,
            separator=ID_SPACE_SEPARATOR,
            ignore_nulls=True,
        ).alias(column)
        for column, space in space_columns.items()
        if space in frame
    )


def _build_labelled_graph(frames: Mapping[str, Sequence[pl.DataFrame]], notes: list[str]) -> Graph:
    """Build a graph in which the rows whose `label` is False are negatives."""
    rows_by_role: dict[str, list[pl.DataFrame]] = {}
    for role, role_frames in frames.items():
        rows = _concat_triples(role_frames)
        if role in SPLITS and not rows["label"].all():
            rows_by_role.setdefault(f"{role}_negatives", []).append(rows.filter(~pl.col("label")))
            rows = rows.filter("label")
        rows_by_role.setdefault(role, []).append(rows)
    triples = {role: _concat_triples(role_frames) for role, role_frames in rows_by_role.items()}
    for split in SPLITS[1:]:
        if f"{split}_negatives" in triples and not len(triples.get(split, ())):
            raise TercetError(f"The {split} split has false triples but no facts.")
    test_parts = {role: triples.pop(role) for role in list(triples) if role.startswith("test-")}
    false_frames = [frame for role, frame in triples.items() if role.endswith("_negatives")]
    train_false_rows = triples.pop("train_negatives", None)
    graph = replace(build_graph(triples, test_parts), notes=notes)
    if false_frames:
        graph.false_triples = encode_known_triples(_concat_triples(false_frames), graph)
    if train_false_rows is not None:
        _set_train_false_triples(graph, train_false_rows, triples["train"])
    if (weights := graph.train_weights) is not None:
        if not weights.any():
            raise TercetError("Every weight is 0. To ignore them, set data.weight_column=false.")
        notes.append(f"Training facts have weights from {weights.min():g} to {weights.max():g}.")
    return graph


def _concat_triples(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """`COLUMNS` and `label`, and `weight` if any frame has it."""
    has_weights = any("weight" in frame for frame in frames)
    columns = [*COLUMNS, "label", *(["weight"] if has_weights else [])]
    if has_weights:
        default_weight = pl.lit(1, pl.Float32).alias("weight")
        frames = [f if "weight" in f else f.with_columns(default_weight) for f in frames]
    return pl.concat(frame.select(columns) for frame in frames)


def _set_train_false_triples(
    graph: Graph, false_rows: pl.DataFrame, true_rows: pl.DataFrame
) -> None:
    """Keep the `false_rows` that are not also among `true_rows`, and note both counts."""
    consistent_rows = false_rows.join(true_rows, on=COLUMNS, how="anti")
    graph.train_false_triples = encode_known_triples(consistent_rows, graph)
    graph.notes.append(f"{len(false_rows):,} training rows are labelled false.")
    if conflict_count := len(false_rows) - len(consistent_rows):
        graph.notes.append(
            f"{conflict_count:,} of them are also labelled true, and count as facts."
        )


def _describe_coverage(graph: Graph) -> str:
    attributes = {"labels": graph.labels, "types": graph.types, "descriptions": graph.descriptions}
    counts = [
        f"{sum(map(bool, values)):,} have {name}" for name, values in attributes.items() if values
    ]
    summary = ", ".join(counts) or "none has a label, type or description under its id"
    return f"Of {len(graph.entities):,} entities, {summary}."
