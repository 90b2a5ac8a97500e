"""Reads click logs, which have one row per displayed result.

Both readers return the columns `line`, `query`, `user`, `document`, `list` (ids from 0), `rank`
(from 1), `clicked` and `text`, sorted by list and rank. If the input has a `list` column, its
values are in `list_name`.
"""

from dataclasses import replace
from typing import Any

import polars as pl

from tercet.common.errors import TercetError
from tercet.readers import convert_frame_to_cells, read_cells
from tercet.readers.columns import note_ignored_columns, select_triple_columns
from tercet.readers.format import ReaderContext
from tercet.readers.names import match_lines
from tercet.readers.source import Source
from tercet.readers.values import FALSE_VALUES, TRUE_VALUES

_NAME_COLUMNS = ("query", "user", "document")
_OPTIONAL_COLUMNS = ("list", "rank", "clicked", "text")
_SEARCH17_PATTERN = r"^(\S+) r-(\d+) (?:(\S+) (\S+) )?(\S+)\s*$"


def read_clicks(
    source: Source | Any, context: ReaderContext, need_clicks: bool = True
) -> pl.DataFrame:
    """Read a file with a header, or a DataFrame.

    The format option `columns` may name the columns of the query, user, document and click.
    """
    declared_columns = context.format.columns
    columns = declared_columns or list(_NAME_COLUMNS)
    file_format = context.format.model_copy(update={"columns": columns})
    context = replace(context, format=file_format, column_names=_NAME_COLUMNS)
    if isinstance(source, Source):
        source_name = str(source)
        cells, header, row_unit = read_cells(source, context)
    else:
        source_name, row_unit = "The DataFrame", "row"
        cells, header = convert_frame_to_cells(source)
    triples = select_triple_columns(cells, header, source_name, context, row_unit)
    rows = triples.select("line", query="head", user="relation", document="tail")
    column_names = [name.strip().casefold() for name in header or ()]
    for name in _OPTIONAL_COLUMNS:
        if name in column_names:
            column = cells[str(column_names.index(name))]
            rows = rows.with_columns(column.str.strip_chars().alias(name))
    if header and not declared_columns:
        known_names = (*_NAME_COLUMNS, *_OPTIONAL_COLUMNS)
        used_indices = [index for index, name in enumerate(column_names) if name in known_names]
        note_ignored_columns(cells, header, used_indices, source_name, context)
    if len(columns) == 4:
        rows = rows.with_columns(clicked=triples["label"].cast(pl.String))
    if need_clicks and "clicked" not in rows.columns:
        raise TercetError(f"{source_name} needs a column named 'clicked'; it has {header}.")
    return _parse_rows(rows, f"{source_name}, {row_unit}")


def read_search17(source: Source, context: ReaderContext) -> pl.DataFrame:
    """Read lines `list rank query user document` (clicked) and `list rank document` (unclicked)."""
    lines = source.read_lines(context)
    rows = match_lines(lines, source, _SEARCH17_PATTERN, "a list, r-RANK and a document")
    rows = rows.rename(dict(zip("12345", ("list", "rank", *_NAME_COLUMNS), strict=True)))
    rows = rows.with_columns(
        pl.col("query", "user").max().over("list").fill_null(""),
        clicked=pl.col("query").is_not_null().cast(pl.String),
    )
    return _parse_rows(rows, f"{source}, line")


def _parse_rows(rows: pl.DataFrame, source_location: str) -> pl.DataFrame:
    """Validate string columns and convert them. Errors start with `source_location` and a line."""

    def reject_rows(is_invalid: pl.Expr, message: str) -> None:
        if len(invalid_rows := rows.filter(is_invalid)):
            raise TercetError(f"{source_location} {invalid_rows['line'][0]}: {message}")

    has_list_column = "list" in rows.columns
    list_key = ["list"] if has_list_column else ["query", "user"]
    if has_list_column:
        reject_rows(pl.col("list") == "", "the column 'list' is empty.")
    for column in ("query", "user"):
        is_changed = pl.col(column) != pl.col(column).first().over(list_key)
        reject_rows(is_changed, f"the {column} differs from that of the list's first row.")
    reject_rows(
        ~pl.struct(*list_key, "document").is_first_distinct(),
        "this document occurs twice in one list. Add a column named 'list' to separate searches.",
    )
    rank = pl.int_range(1, pl.len() + 1).over(list_key)
    if "rank" in rows.columns:
        float_rank = pl.col("rank").str.replace(r",0{1,2}$", "").cast(pl.Float64, strict=False)
        rank = float_rank.cast(pl.Int64, strict=False)
        is_invalid_rank = rank.is_null() | (rank < 0) | (rank != float_rank)
        reject_rows(is_invalid_rank, "the rank is not a non-negative integer.")
        rank = rank - rank.min().over(list_key).clip(upper_bound=1) + 1  # some logs count from 0
    click_label = pl.lit("")
    if "clicked" in rows.columns:
        click_label = pl.col("clicked").str.to_lowercase()
        is_valid_label = click_label.is_in([*TRUE_VALUES, *FALSE_VALUES, ""])
        reject_rows(~is_valid_label, "clicked is not 1, 0, true, false or empty.")
    return rows.select(
        "line",
        *_NAME_COLUMNS,
        list=pl.col("line").min().over(list_key).rank("dense").cast(pl.Int64) - 1,
        rank=rank,
        clicked=click_label.is_in(TRUE_VALUES),
        text="text" if "text" in rows.columns else pl.lit(""),
        **({"list_name": "list"} if has_list_column else {}),
    ).sort("list", "rank", maintain_order=True)
