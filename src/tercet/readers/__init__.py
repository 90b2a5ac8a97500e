"""Reads triples of names from files and data frames.

A frame of triples has the string columns `head`, `relation` and `tail`, a boolean `label` that is
False for a false triple, and the `line` that messages cite.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from tercet.readers.columns import Edges, extract_edges
from tercet.readers.format import Format, ReaderContext
from tercet.readers.rdf import RDF_SYNTAXES, read_rdf
from tercet.readers.source import Source
from tercet.readers.table import Table, convert_frame_to_cells
from tercet.readers.tabular import read_table

__all__ = [
    "Edges",
    "Format",
    "ReaderContext",
    "Source",
    "convert_frame_to_cells",
    "read_cells",
    "read_edges",
    "read_frame",
    "read_frame_edges",
    "read_triples",
]


def read_edges(source: Source, context: ReaderContext) -> Edges:
    source = source.resolve_member()
    if source.suffix in RDF_SYNTAXES:
        return read_rdf(source, context)
    return extract_edges(read_table(source, context), context, source.stem)


def read_frame_edges(frame: Any, name: str, context: ReaderContext) -> Edges:
    """Read a pandas or polars DataFrame. `line` counts its rows from 1."""
    return extract_edges(Table(name, *convert_frame_to_cells(frame), unit="row"), context)


def read_triples(source: Source | Path, context: ReaderContext) -> pl.DataFrame:
    return read_edges(source if isinstance(source, Source) else Source(source), context).triples


def read_frame(frame: Any, name: str, context: ReaderContext) -> pl.DataFrame:
    return read_frame_edges(frame, name, context).triples


def read_cells(
    source: Source, context: ReaderContext
) -> tuple[pl.DataFrame, Sequence[str] | None, str]:
    """The `cells`, `titles` and `unit` of the file's `Table`."""
    table = read_table(source, context)
    return table.cells, table.titles, table.unit
