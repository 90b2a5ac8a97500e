"""Assigns roles to the columns of a table of triples.

The roles are `head`, `relation`, `tail`, `truth`, `negation`, `weight`, `relation_label`, and
`head_label`, `tail_type` and the like.
"""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from tercet.common.errors import TercetError
from tercet.graph.id_mapping import COLUMNS
from tercet.readers.format import ReaderContext
from tercet.readers.headers import (
    EDGE_LIST,
    GENERIC,
    GEPHI,
    GEPHI_DIRECTIONS,
    NEGATION_TITLES,
    PANDAS_INDEX_TITLES,
    TRUTH_TITLES,
    WEIGHT_TITLES,
    Convention,
    HeaderMatch,
    Patterns,
    find_columns,
    find_triple_columns,
    get_attribute_titles,
    match_header,
)
from tercet.readers.plausibility import (
    check_column_order,
    check_titled_columns,
    count_distinct,
    guess_triple_columns,
    suggest_columns,
)
from tercet.readers.table import Table
from tercet.readers.values import (
    contains_dates,
    contains_numbers,
    contains_truth_values,
    sample_values,
)

NODE_ATTRIBUTES = ("label", "type", "description")
_INTERVAL_TITLES = ("start", "end", "from", "to")


class ColumnRoles(NamedTuple):
    indices: dict[str, int]  # by role; without `relation` if the whole table has one relation
    convention: Convention = GENERIC


def assign_roles(table: Table, context: ReaderContext) -> ColumnRoles:
    """Use the option `columns`, or else the titles, or else the positions."""
    match = _match_titles(table)
    if context.format.columns:
        roles = _assign_declared_columns(table, context.format.columns, context)
        roles |= _find_row_attributes(table, roles, context)
    elif match and not _has_only_relation_untitled(table, match, context):
        roles = _assign_by_title(table, match, context)
    else:
        roles = _assign_by_position(table, context)
    if context.reads_attributes:
        roles |= _find_name_attributes(table, roles)
    return ColumnRoles(roles, match.convention if match else GENERIC)


def list_unused_columns(table: Table, used_indices: Sequence[int]) -> list[int]:
    """The columns with content that are not in `used_indices`, apart from a pandas index."""
    has_index = table.titles is not None and table.titles[0].strip() in PANDAS_INDEX_TITLES
    return [
        index
        for index in table.indices[has_index and len(table.indices) > 3 :]
        if index not in used_indices and table.has_content(index)
    ]


def _has_only_relation_untitled(table: Table, match: HeaderMatch, context: ReaderContext) -> bool:
    """Whether the titles confirm the positional order, as `source, interaction, target` does."""
    is_in_order = match.candidates == {"head": [0], "tail": [2]}
    is_complete = is_in_order and len(table.indices) <= 4 and not context.is_relation_file
    return is_complete and match.convention is EDGE_LIST


def _assign_declared_columns(
    table: Table, columns: Sequence[int | str], context: ReaderContext
) -> dict[str, int]:
    indices = [_look_up_column(table, column) for column in columns]
    if len(set(indices)) < len(indices):
        raise TercetError(f"{table.name}: the columns {columns} name one column twice.")
    if len(indices) > 2:
        return dict(zip((*COLUMNS, "truth"), indices, strict=False))
    if context.column_names != COLUMNS:
        raise TercetError(
            f"{table.name}: the columns must name the {', '.join(context.column_names)}."
        )
    return {"head": indices[0], "tail": indices[1]}


def _look_up_column(table: Table, column: int | str) -> int:
    """The index of `column`, which is a title or a position counted from 1."""
    if isinstance(column, int):
        if column > (width := len(table.indices)):
            raise TercetError(f"{table.name} has {width} columns, so there is no column {column}.")
        return column - 1
    titles = [title.strip().casefold() for title in table.titles or ()]
    if titles.count(column.casefold()) != 1:
        raise TercetError(
            f"{table.name} needs one column named {column!r}; it has {table.titles or 'no names'}."
        )
    return titles.index(column.casefold())


def _find_unused_column(table: Table, roles: dict[str, int], patterns: Patterns) -> list[int]:
    """The columns with content and without a role that best match `patterns`."""
    titles = ["" if i in roles.values() else title for i, title in enumerate(table.titles or ())]
    indices = find_columns(titles, {"role": patterns}).get("role", [])
    return [index for index in indices if table.has_content(index)]


def _match_titles(table: Table) -> HeaderMatch | None:
    """`match_header`, with the distinctions that only the values allow."""
    if not table.titles:
        return None
    titles = [title.strip().casefold() for title in table.titles]
    if "type" in titles and _contains_directions(table, titles.index("type")):
        # Gephi exports its Label column even if it is empty.
        complete_titles = [
            t if (table.get_column(i) != "").all() else "" for i, t in enumerate(titles)
        ]
        if match := match_header(complete_titles, [GEPHI]):
            return match
    titles_without_dates = [
        "" if title in _INTERVAL_TITLES and _is_interval_bound(table, index) else title
        for index, title in enumerate(titles)
    ]
    return match_header(titles_without_dates) or match_header(titles)


def _contains_directions(table: Table, index: int) -> bool:
    values = sample_values(table, index)
    return 2 * values.is_in(GEPHI_DIRECTIONS).sum() > len(values)


def _is_interval_bound(table: Table, index: int) -> bool:
    return not table.has_content(index) or contains_dates(table, index)


def _assign_by_title(table: Table, match: HeaderMatch, context: ReaderContext) -> dict[str, int]:
    roles = {role: indices[0] for role, indices in match.candidates.items()}
    for role, indices in match.candidates.items():
        if len(indices) > 1:
            triple_indices = [roles[column] for column in COLUMNS if column in roles]
            raise TercetError(
                f"{table.name}: {' and '.join(map(table.describe_column, indices))} could each be "
                f"the {role}. Choose with {suggest_columns(table, triple_indices, context)}."
            )
    roles |= _find_row_attributes(table, roles, context)
    attribute_indices = _find_name_attributes(table, roles).values()
    unused_indices = list_unused_columns(table, [*roles.values(), *attribute_indices])
    if match.convention is EDGE_LIST:
        roles |= _find_untitled_relation(table, roles, unused_indices, context)
    elif match.convention is GEPHI:
        _check_gephi_relation(table, roles, unused_indices, context)
    elif match.convention is GENERIC:
        _check_interval_columns(table, roles, unused_indices, context)
        if context.checks_plausibility:
            check_titled_columns(table, roles, unused_indices, context)
    return roles | _find_truth_column(table, roles, context)


def _list_text_columns(table: Table, indices: Sequence[int]) -> list[int]:
    return [i for i in indices if not (contains_numbers(table, i) or contains_dates(table, i))]


def _find_untitled_relation(
    table: Table, roles: dict[str, int], unused_indices: list[int], context: ReaderContext
) -> dict[str, int]:
    """The relation of a header that has known titles only for the head and the tail."""
    head, tail = roles["head"], roles["tail"]
    truth_indices = _find_unused_column(table, roles, TRUTH_TITLES)
    unused_indices = [index for index in unused_indices if index not in truth_indices]
    if context.is_relation_file or not unused_indices:
        return {}
    if unused_indices == [head + 1] == [tail - 1]:
        return {"relation": head + 1}
    candidates = _list_text_columns(table, unused_indices) or unused_indices
    relation = min(candidates, key=lambda index: count_distinct(table, index))
    raise TercetError(
        f"{table.name}: no title among {table.titles} is known to denote the relation. Set "
        f"{suggest_columns(table, [head, relation, tail], context)}, or "
        f"{context.format_option('columns', table.format_columns([head, tail]))} if all rows have "
        "the same relation."
    )


def _check_gephi_relation(
    table: Table, roles: dict[str, int], unused_indices: list[int], context: ReaderContext
) -> None:
    """Gephi's `Type` serves as the relation only if no other column could be one."""
    if not _contains_directions(table, roles["relation"]):
        return
    for index in _list_text_columns(table, unused_indices):
        if 1 < count_distinct(table, index) < len(table.sample_column(index)):
            suggestion = suggest_columns(table, [roles["head"], index, roles["tail"]], context)
            unchanged = table.format_columns(roles[column] for column in COLUMNS)
            raise TercetError(
                f"{table.name}: {table.describe_column(roles['relation'])} is Gephi's edge "
                f"direction, not a relation. Set {suggestion}, or "
                f"{context.format_option('columns', unchanged)} for a graph with one relation."
            )


def _check_interval_columns(
    table: Table, roles: dict[str, int], unused_indices: list[int], context: ReaderContext
) -> None:
    """Reject `start` and `end` as entities if they are dates and other columns can be entities."""
    titles = [title.strip().casefold() for title in table.titles or ()]
    date_indices = [
        index
        for index in (roles["head"], roles["tail"])
        if titles[index] in _INTERVAL_TITLES and contains_dates(table, index)
    ]
    if not date_indices:
        return
    alternatives = [index for index in unused_indices if count_distinct(table, index) > 1]
    alternatives = [*_list_text_columns(table, alternatives), *alternatives]
    alternatives = list(dict.fromkeys(alternatives))[: len(date_indices)]
    if len(alternatives) == len(date_indices):
        replacements = dict(zip(date_indices, sorted(alternatives), strict=True))
        indices = [replacements.get(roles[column], roles[column]) for column in COLUMNS]
        unchanged = table.format_columns(roles[column] for column in COLUMNS)
        raise TercetError(
            f"{table.name}: {' and '.join(map(table.describe_column, date_indices))} would give "
            "the entities, but the values are dates. Set "
            f"{suggest_columns(table, indices, context)}, or "
            f"{context.format_option('columns', unchanged)} if the dates are the entities."
        )


def _find_truth_column(
    table: Table, roles: dict[str, int], context: ReaderContext
) -> dict[str, int]:
    """The column that marks false triples. One with such a title may have display text instead."""
    triple_indices = [roles[column] for column in COLUMNS if column in roles]
    titled_indices = _find_unused_column(table, roles, TRUTH_TITLES)
    truth_indices = [index for index in titled_indices if contains_truth_values(table, index)]
    if len(truth_indices) == 1:
        return {"truth": truth_indices[0]}
    suspects = truth_indices
    for index in titled_indices:
        if "relation" in roles and _is_one_to_one(table, roles["relation"], index):
            if context.reads_attributes and not truth_indices:
                return {"relation_label": index}
        elif count_distinct(table, index) == 2:
            suspects.append(index)
    for index in list_unused_columns(table, list(roles.values())):
        if set(sample_values(table, index).unique().head(3)) == {"1", "-1"}:
            suspects.append(index)
    if suspects and "relation" not in roles:  # `columns` cannot name a label without a relation
        return {"truth": suspects[0]}
    if suspects:
        without_truth, with_truth = (
            context.format_option("columns", table.format_columns(indices))
            for indices in (triple_indices, [*triple_indices, suspects[0]])
        )
        raise TercetError(
            f"{table.name}: {table.describe_column(suspects[0])} may mark false triples. If it "
            f"does not, set {without_truth}. If it does, with 1 or true for facts and 0, -1 or "
            f"false for the others, set {with_truth}."
        )
    return {}


def _is_one_to_one(table: Table, first_index: int, second_index: int) -> bool:
    pairs = pl.DataFrame([table.sample_column(first_index), table.sample_column(second_index)])
    return all(column.n_unique() == pairs.n_unique() for column in pairs)


def _assign_by_position(table: Table, context: ReaderContext) -> dict[str, int]:
    roles = _find_row_attributes(table, {}, context)
    indices = list_unused_columns(table, list(roles.values()))
    if len(indices) < 3 or _has_dates_after_empty_tail(table, indices):
        # A column of a query file may be empty. In other files, `check_names` rejects it.
        indices = [index for index in table.indices if index not in roles.values()][:3]
    if len(indices) == 2 and context.is_relation_file:
        return roles | {"head": indices[0], "tail": indices[1]}
    if len(indices) == 2:
        raise TercetError(
            f"{table.name} has 2 columns, so it has no relation column. If every row is a head "
            "and a tail of the same relation, set "
            f"{context.format_option('columns', table.format_columns(indices))}."
        )
    if len(indices) < 2:
        raise TercetError(f"{table.name} has one column; expected a head, a relation and a tail.")
    roles |= dict(zip(COLUMNS, indices, strict=False))
    extra_indices = [index for index in indices[3:] if not contains_dates(table, index)]
    if len(extra_indices) == 1 and contains_truth_values(table, extra_indices[0]):
        roles["truth"] = extra_indices.pop()
    candidates = find_triple_columns(table.titles or (), GENERIC)
    contradicts_titles = any(roles[role] not in candidates[role] for role in candidates)
    if extra_indices or contradicts_titles:
        raise _build_unknown_columns_error(table, indices, context)
    if context.checks_plausibility:
        check_column_order(table, roles, context)
    return roles


def _has_dates_after_empty_tail(table: Table, indices: list[int]) -> bool:
    """Whether `indices`, the columns with content, skip an empty third column to reach dates."""
    return indices[:2] == [0, 1] and not table.has_content(2) and contains_dates(table, indices[2])


def _build_unknown_columns_error(
    table: Table, indices: list[int], context: ReaderContext
) -> TercetError:
    guess = guess_triple_columns(table, indices)
    titles = f" {list(table.titles)}" if table.titles else ""
    message = (
        f"{table.name}: cannot tell the head, relation and tail among its {len(indices)} "
        f"columns{titles}. Choose them by name or position, for example with "
        f"{suggest_columns(table, guess, context)}."
    )
    for index in indices:
        if context.reads_attributes and index not in guess and contains_numbers(table, index):
            message += f" If column {index + 1} has weights, add data.weight_column={index + 1}."
            break
    return TercetError(message)


def _find_row_attributes(
    table: Table, roles: dict[str, int], context: ReaderContext
) -> dict[str, int]:
    """The `negation` and `weight` columns."""
    attributes = {}
    if indices := _find_unused_column(table, roles, NEGATION_TITLES):
        attributes["negation"] = indices[0]
    if not context.reads_attributes or context.weight_column is False:
        return attributes
    if context.weight_column is None:
        indices = _find_unused_column(table, roles, WEIGHT_TITLES)
        if indices and contains_numbers(table, indices[0]):
            attributes["weight"] = indices[0]
        return attributes
    try:
        attributes["weight"] = _look_up_column(table, context.weight_column)
    except TercetError:
        if context.is_training_data:  # the other splits need no weights
            raise
    return attributes


def _find_name_attributes(table: Table, roles: dict[str, int]) -> dict[str, int]:
    """The columns that describe the head, relation or tail, such as `subject_label`."""
    attributes: dict[str, int] = {}
    for role in (role for role in COLUMNS if role in roles and table.titles):
        title = (table.titles or ())[roles[role]]
        for attribute in ("label",) if role == "relation" else NODE_ATTRIBUTES:
            patterns = get_attribute_titles(title, attribute)
            if indices := _find_unused_column(table, roles | attributes, patterns):
                attributes[f"{role}_{attribute}"] = indices[0]
    return attributes
