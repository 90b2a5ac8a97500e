"""Extracts triples, and what other columns say about their names, from a table."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from tercet.common.errors import TercetError
from tercet.graph.id_mapping import COLUMNS
from tercet.readers.format import ReaderContext
from tercet.readers.headers import get_id_space, match_header
from tercet.readers.nodes import build_node_frame
from tercet.readers.roles import NODE_ATTRIBUTES, ColumnRoles, assign_roles, list_unused_columns
from tercet.readers.table import Table
from tercet.readers.values import parse_negations, parse_truth_values, parse_weights

MAX_NAME_LENGTH = 10_000  # characters
DEFAULT_RELATION = "related_to"
_ENTITY_COLUMNS = ("head", "tail")
_SPACES = " \t\xa0"
# File names that denote a split, not a relation.
_SPLIT_STEM = re.compile(r"(?i)train(ing)?|valid(ation)?|val|dev|test(ing)?|facts|.*_negatives|")


@dataclass
class Edges:
    """What one file or DataFrame contributes to a graph."""

    # `line`, `COLUMNS` and the boolean `label`. With `reads_attributes`, perhaps also `weight`, and
    # `head_space` and `tail_space`, within which the ids are unique.
    triples: pl.DataFrame
    nodes: list[pl.DataFrame] = field(default_factory=list)  # from `build_node_frame`
    relation_labels: dict[str, str] = field(default_factory=dict)
    node_table: Table | None = None
    source_name: str = ""
    may_have_unknown_header: bool = False


def extract_edges(table: Table, context: ReaderContext, file_stem: str = "") -> Edges:
    """`file_stem` names the relation of a table that has no relation column."""
    table = _separate_node_rows(table)
    if table.cells.is_empty():
        raise TercetError(f"{table.name} holds no triples.")
    roles = assign_roles(table, context)
    indices = roles.indices
    if not context.format.columns:
        _note_unused_columns(table, list(indices.values()), context)
    triples = _extract_names(table, indices, file_stem, context)
    check_names(triples, f"{table.name}, {table.unit}", context)
    triples = triples.with_columns(label=_extract_truth_values(table, indices, context))
    edges = Edges(triples, [], {}, table.node_table, table.name, table.may_have_unknown_header)
    if context.reads_attributes:
        _add_attributes(edges, table, roles, context)
    return edges


def select_triple_columns(
    cells: pl.DataFrame,
    titles: Sequence[str] | None,
    source_name: str,
    context: ReaderContext,
    unit: str = "line",
) -> pl.DataFrame:
    """The triples of the `Table` that has these fields."""
    return extract_edges(Table(source_name, cells, titles, unit), context).triples


def note_ignored_columns(
    cells: pl.DataFrame,
    titles: Sequence[str],
    used_indices: Collection[int],
    source_name: str,
    context: ReaderContext,
) -> None:
    """Add a note that names each column with content whose index is not in `used_indices`."""
    _note_unused_columns(Table(source_name, cells, titles), list(used_indices), context)


def check_names(triples: pl.DataFrame, location: str, context: ReaderContext) -> None:
    """Reject empty and overlong names. In messages, `location` precedes the row's `line`."""
    for column, display_name in zip(COLUMNS, context.column_names, strict=True):
        name = pl.col(column)
        if not context.allows_empty_names and len(
            empty := triples.filter(name.str.strip_chars() == "")
        ):
            raise TercetError(f"{location} {empty['line'][0]}: the {display_name} is empty.")
        candidates = triples.filter(name.str.len_bytes() > MAX_NAME_LENGTH)  # faster to count
        if len(overlong := candidates.filter(name.str.len_chars() > MAX_NAME_LENGTH)):
            raise TercetError(
                f"{location} {overlong['line'][0]}: the {display_name} is longer than the limit "
                f"of {MAX_NAME_LENGTH:,} characters."
            )


def _separate_node_rows(table: Table) -> Table:
    match = match_header(table.titles or ())
    if not (match and match.convention.has_node_rows):
        return table
    is_node = pl.all_horizontal(
        pl.col(str(match.candidates[column][0])) == "" for column in _ENTITY_COLUMNS
    )
    node_cells = table.cells.filter(is_node)
    if node_cells.is_empty():
        return table
    # In APOC's JSON, `type` is "node" or "relationship", and `label` belongs to relationships.
    titles = ["" if title in ("type", "label") else title for title in table.titles or ()]
    node_table = replace(table, cells=node_cells, titles=titles)
    return replace(table, cells=table.cells.filter(~is_node), node_table=node_table)


def _note_unused_columns(table: Table, used_indices: list[int], context: ReaderContext) -> None:
    names = [
        repr(table.titles[index][:60]) if table.titles else str(index + 1)
        for index in list_unused_columns(table, used_indices)
    ]
    if names:
        noun = "column" if len(names) == 1 else "columns"
        context.notes.append(f"{table.name}: ignored the {noun} {', '.join(names)}.")


def _extract_names(
    table: Table, indices: dict[str, int], file_stem: str, context: ReaderContext
) -> pl.DataFrame:
    names: dict[str, pl.Series | pl.Expr] = {}
    for column in COLUMNS:
        if column not in indices:
            relation = DEFAULT_RELATION if _SPLIT_STEM.fullmatch(file_stem) else file_stem
            if not context.is_relation_file:
                context.notes.append(f"{table.name}: every row has the relation {relation!r}.")
            names[column] = pl.lit(relation)
        elif (index := indices[column]) in table.list_indices:
            raise TercetError(
                f"{table.name}: {table.describe_column(index)} has lists; expected one {column} "
                "per record."
            )
        else:
            names[column] = _trim_names(table.get_column(index).alias(column), table.name, context)
    return _unify_integer_ids(table.cells.select("line", **names), table.name, context)


def _trim_names(names: pl.Series, source_name: str, context: ReaderContext) -> pl.Series:
    """Spaces around most names of a column are padding. Around a few, they belong to the names."""
    if context.format.trim is False:
        return names
    text = pl.col(names.name).str
    is_padded = pl.any_horizontal(
        has_affix(space) for space in _SPACES for has_affix in (text.starts_with, text.ends_with)
    )
    padded_names = names.to_frame().lazy().filter(is_padded).collect(engine="streaming").to_series()
    padded_count = len(padded_names)
    if context.format.trim or padded_count > len(names) / 2:
        return names.str.strip_chars(_SPACES)
    if padded_count:
        example = padded_names[0]
        context.notes.append(
            f"{source_name}: {padded_count:,} {names.name}s such as {example[:80]!r} begin or end "
            f"with a space, which is kept. {context.format_option('trim', 'true')} removes it."
        )
    return names


def _unify_integer_ids(
    triples: pl.DataFrame, source_name: str, context: ReaderContext
) -> pl.DataFrame:
    """Read `7.0` as `7` if the other entity column has integers.

    pandas converts an integer column to floats as soon as one value is missing.
    """
    for float_column, integer_column in (_ENTITY_COLUMNS, _ENTITY_COLUMNS[::-1]):
        is_mixed = pl.col(float_column).str.contains(r"^-?\d+\.0$") & (
            pl.col(integer_column).str.contains(r"^-?\d+$")
        )
        if triples[float_column][0].endswith(".0") and triples.select(is_mixed.all()).item():
            context.notes.append(
                f"{source_name}: the {integer_column}s are integers, so {float_column}s such as "
                f"{triples[float_column][0]} are read as integers too."
            )
            return triples.with_columns(pl.col(float_column).str.strip_suffix(".0"))
    return triples


def _extract_truth_values(table: Table, indices: dict[str, int], context: ReaderContext) -> pl.Expr:
    is_true = pl.lit(True)
    if "truth" in indices:
        columns = table.format_columns(indices[column] for column in COLUMNS if column in indices)
        advice = f"To ignore that column, set {context.format_option('columns', columns)}."
        is_true &= parse_truth_values(table, indices["truth"], advice)
    if "negation" in indices:
        is_true &= ~parse_negations(table, indices["negation"])
    return is_true


def _add_attributes(edges: Edges, table: Table, roles: ColumnRoles, context: ReaderContext) -> None:
    indices = roles.indices
    if "weight" in indices and context.is_training_data:
        weights = parse_weights(table, indices["weight"], context.notes)
        edges.triples = edges.triples.with_columns(weight=weights)
    if "relation_label" in indices:
        labels = table.get_column(indices["relation_label"]).str.strip_chars()
        pairs = edges.triples.select("relation", text=labels).filter(pl.col("text") != "")
        edges.relation_labels = dict(pairs.unique("relation", keep="first").iter_rows())
    for column in _ENTITY_COLUMNS:
        attributes: dict[str, pl.Series | pl.Expr] = {
            attribute: table.get_column(indices[role])
            for attribute in NODE_ATTRIBUTES
            if (role := f"{column}_{attribute}") in indices
        }
        if table.titles and (space := get_id_space(table.titles[indices[column]])):
            attributes["space"] = pl.lit(space)
        elif roles.convention.has_ids_per_type and "type" in attributes:
            attributes["space"] = attributes["type"]
        if not attributes:
            continue
        nodes = edges.triples.select(id=column, **attributes)
        if "space" in nodes:
            edges.triples = edges.triples.with_columns(nodes["space"].alias(f"{column}_space"))
        edges.nodes.append(build_node_frame(nodes.unique(maintain_order=True)))
