"""Checks that stop a probable misreading of a table, with the option that resolves it."""

from collections.abc import Callable, Mapping, Sequence

import polars as pl

from tercet.common.errors import TercetError
from tercet.graph.id_mapping import COLUMNS
from tercet.readers.format import ReaderContext
from tercet.readers.table import Table
from tercet.readers.values import contains_dates, contains_numbers, matches_pattern

_MIN_ROW_COUNT = 10  # fewer rows are too little evidence


def count_distinct(table: Table, index: int) -> int:
    """The number of distinct values in the sample of a column."""
    return table.sample_column(index).n_unique()


def guess_triple_columns(table: Table, indices: Sequence[int]) -> list[int]:
    """The most probable head, relation and tail among three or more `indices`, to suggest."""
    row_count = len(table.sample_column(indices[0]))
    exclusion_tests: list[Callable[[int], bool]] = [
        lambda index: contains_dates(table, index),
        lambda index: matches_pattern(table, index, r"\{.*\}|[+-]?\d*[.,]\d+"),
        lambda index: index not in indices[:3] and count_distinct(table, index) == 1,
        lambda index: row_count >= _MIN_ROW_COUNT and count_distinct(table, index) == row_count,
        lambda index: contains_numbers(table, index),
        lambda index: count_distinct(table, index) == 1,
    ]
    candidates = list(indices)
    for is_excluded in exclusion_tests:
        for index in candidates[::-1]:
            if len(candidates) > 3 and is_excluded(index):
                candidates.remove(index)
    first, second, third = candidates[:3]
    relation = min((second, first, third), key=lambda index: count_distinct(table, index))
    head, tail = (index for index in (first, second, third) if index != relation)
    return [head, relation, tail]


def suggest_columns(table: Table, indices: Sequence[int], context: ReaderContext) -> str:
    """The option that selects `indices`, with the first triple that it would give."""
    example = ", ".join(repr(table.get_column(index)[0][:40]) for index in indices)
    option = context.format_option("columns", table.format_columns(indices))
    return f"{option} (which reads {table.unit} {table.cells['line'][0]} as {example})"


def check_column_order(table: Table, roles: Mapping[str, int], context: ReaderContext) -> None:
    """Reject a positional "relation" column that looks like entities, beside one that does not."""
    if len(table.cells) < _MIN_ROW_COUNT:
        return
    names = {role: table.sample_column(roles[role]).unique() for role in COLUMNS}
    relations = names["relation"]
    _check_weighted_pairs(table, roles, names, context)
    for role, other_role in (("tail", "head"), ("head", "tail")):
        suspects, entities = names[role], names[other_role]
        if len(relations) <= len(suspects):
            continue
        has_few_values = len(relations) >= max(8, 3 * len(suspects)) and (
            len(entities) >= 2 * len(suspects)
        )
        is_disjoint = not suspects.is_in(pl.concat([entities, relations]).implode()).any()
        relations_are_entities = 2 * relations.is_in(entities.implode()).sum() >= len(relations)
        if has_few_values or (is_disjoint and relations_are_entities):
            swapped = {**roles, role: roles["relation"], "relation": roles[role]}
            suggestion = suggest_columns(table, [swapped[column] for column in COLUMNS], context)
            raise TercetError(
                f"{table.name}: {table.describe_column(roles['relation'])} would be the relation, "
                f"but it has {len(relations):,} distinct values, and the {role} in "
                f"{table.describe_column(roles[role])} has only {len(suspects):,}. If the two are "
                f"swapped, set {suggestion}. {_describe_confirmation(table, roles, context)}"
            )


def _check_weighted_pairs(
    table: Table, roles: Mapping[str, int], names: Mapping[str, pl.Series], context: ReaderContext
) -> None:
    """Reject `head tail weight` rows. `names` has the distinct sampled values of each role."""
    if not contains_numbers(table, roles["tail"]) or not names["tail"].str.contains(r"\.\d").any():
        return
    shared_count = names["relation"].is_in(names["head"].implode()).sum()
    if context.is_relation_file or 2 * shared_count >= len(names["relation"]):
        pair = table.format_columns([roles["head"], roles["relation"]])
        raise TercetError(
            f"{table.name}: {table.describe_column(roles['tail'])} would be the tail, but it has "
            "decimal numbers. If each row is a head, a tail and a weight, set "
            f"{context.format_option('columns', pair)} and data.weight_column={roles['tail'] + 1}. "
            f"{_describe_confirmation(table, roles, context)}"
        )


def check_titled_columns(
    table: Table, roles: Mapping[str, int], unused_indices: Sequence[int], context: ReaderContext
) -> None:
    """Reject a title with another meaning: `edge_id` as a row id, or `source` as provenance."""
    row_count = len(table.sample_column(roles["head"]))
    if row_count < _MIN_ROW_COUNT or not unused_indices or "relation" not in roles:
        return
    for role in COLUMNS:
        implausible_count = row_count if role == "relation" else 1
        if count_distinct(table, roles[role]) != implausible_count:
            continue
        counts = {index: count_distinct(table, index) for index in unused_indices}
        alternatives = [
            index
            for index, count in counts.items()
            if 1 < count < row_count
            and not (contains_numbers(table, index) or contains_dates(table, index))
        ]
        if alternatives:
            choose = min if role == "relation" else max
            corrected = {**roles, role: choose(alternatives, key=counts.__getitem__)}
            suggestion = suggest_columns(table, [corrected[column] for column in COLUMNS], context)
            problem = "differs in every row" if role == "relation" else "is the same in every row"
            raise TercetError(
                f"{table.name}: {table.describe_column(roles[role])} would be the {role}, but it "
                f"{problem}. To use another column, set {suggestion}. "
                f"{_describe_confirmation(table, roles, context)}"
            )


def check_first_row(
    triples: pl.DataFrame, other_frames: Sequence[pl.DataFrame], name: str, context: ReaderContext
) -> None:
    """Reject a first row of `triples` whose names occur nowhere else, like unknown titles."""
    head, relation, tail = triples.select(COLUMNS).row(0)
    # The other files may begin with the same titles.
    other_rows = pl.concat(frame.slice(1).select(COLUMNS) for frame in (triples, *other_frames))
    if len(other_rows) < _MIN_ROW_COUNT or (other_rows["relation"] == relation).any():
        return
    if len(other_rows.filter(pl.any_horizontal(pl.col("head", "tail").is_in([head, tail])))):
        return
    # Where single-use relations are common, such a row is no anomaly.
    if 20 * other_rows["relation"].is_unique().sum() <= len(other_rows):
        raise TercetError(
            f"{name}, line {triples['line'][0]}: {head!r}, {relation!r} and {tail!r} occur nowhere "
            f"else, so this may be a header. Set {context.format_option('header', 'true')} if it "
            f"is, or {context.format_option('header', 'false')} if it is a fact."
        )


def _describe_confirmation(table: Table, roles: Mapping[str, int], context: ReaderContext) -> str:
    indices = [roles[role] for role in (*COLUMNS, "truth") if role in roles]
    return f"Otherwise, set {context.format_option('columns', table.format_columns(indices))}."
