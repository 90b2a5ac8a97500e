"""OpenKE's layout: lines of `head tail relation` ids, and vocabulary files of `name id` lines."""

import polars as pl

from tercet.common.errors import TercetError
from tercet.graph.id_mapping import COLUMNS
from tercet.readers.format import ReaderContext
from tercet.readers.names import match_lines
from tercet.readers.source import Source

_ID_TRIPLE = r"^\s*(\d+)\s+(\d+)\s+(\d+)\s*$"
_NAME_AND_ID = r"^(.+)[\t ](\d+)\s*$"


def read_id_triples(
    source: Source, entity_source: Source, relation_source: Source, context: ReaderContext
) -> pl.DataFrame:
    """The triples of `source`, with each id replaced by its name."""
    lines = _read_counted_lines(source, context)
    triples = match_lines(lines, source, _ID_TRIPLE, "head, tail and relation ids")
    triples = triples.rename({"1": "head", "2": "tail", "3": "relation"})
    for vocabulary_source, columns in (
        (entity_source, ("head", "tail")),
        (relation_source, ("relation",)),
    ):
        names, ids = _read_vocabulary(vocabulary_source, context)
        for column in columns:
            if len(unknown := triples.filter(~pl.col(column).is_in(ids.implode()))):
                raise TercetError(
                    f"{source}, line {unknown['line'][0]}: the id {unknown[column][0]} is not in "
                    f"{vocabulary_source}."
                )
            triples = triples.with_columns(pl.col(column).replace_strict(ids, names))
    return triples.select("line", *COLUMNS, label=True)


def _read_vocabulary(source: Source, context: ReaderContext) -> tuple[pl.Series, pl.Series]:
    """The names and their ids."""
    lines = _read_counted_lines(source, context)
    entries = match_lines(lines, source, _NAME_AND_ID, "a name and an id")
    is_first = pl.all_horizontal(pl.col("1", "2").is_first_distinct())
    if len(duplicates := entries.filter(~is_first)):
        raise TercetError(
            f"{source}, line {duplicates['line'][0]}: this name or id is listed twice."
        )
    return entries["1"], entries["2"]


def _read_counted_lines(source: Source, context: ReaderContext) -> pl.DataFrame:
    """The lines after the optional line count at the start of the file, which is verified."""
    lines = source.read_lines(context).filter(pl.col("text").str.strip_chars() != "")
    first_text = "".join(lines["text"].head(1)).strip()
    if not first_text.isdecimal():
        return lines
    if first_text != str(len(lines) - 1):
        raise TercetError(
            f"{source}, line 1: declares {first_text} rows, but {len(lines) - 1} follow."
        )
    return lines.slice(1)
