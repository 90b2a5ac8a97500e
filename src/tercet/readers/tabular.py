"""Reads a table in the format that the file's suffix denotes."""

import io
import json
import re
from dataclasses import replace
from itertools import zip_longest

import polars as pl

from tercet.common.errors import TercetError
from tercet.common.memory import require_memory
from tercet.readers.delimited import read_delimited, separate_header
from tercet.readers.format import ReaderContext
from tercet.readers.layout import SAMPLE_SIZE, has_header_row, infer_layout, strip_trailing_cells
from tercet.readers.source import Source
from tercet.readers.table import (
    EDGES,
    NODES,
    Table,
    TableKind,
    convert_frame_to_cells,
    convert_nested_frame,
)

PARQUET_SUFFIXES = (".parquet", ".pq")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_BYTES_PER_ROW = 200  # at the peak between reading a row and indexing it
# The keys under which a JSON object lists its records, as in NetworkX's node-link format.
_EDGE_KEYS = ("edges", "links", "relationships", "rels", "triples", "facts", "data")
_NODE_KEYS = ("nodes", "entities", "vertices")


def read_table(source: Source, context: ReaderContext, kind: TableKind = EDGES) -> Table:
    source = source.resolve_member()
    if source.suffix in PARQUET_SUFFIXES:
        return _read_parquet(source, kind)
    if source.suffix in JSON_SUFFIXES:
        return _read_json(source, context, kind)
    if source.suffix in WORKBOOK_SUFFIXES:
        return _read_workbook(source, context, kind)
    return read_delimited(source, context, kind)


def _read_parquet(source: Source, kind: TableKind) -> Table:
    try:
        scan = pl.scan_parquet(source.read_bytes())
        row_count = scan.select(pl.len()).collect().item()
        require_memory(row_count * _BYTES_PER_ROW, f"Reading {source}", "Use a part of it.")
        frame = scan.collect()
    except pl.exceptions.PolarsError as error:
        raise TercetError(f"{source} is not a whole Parquet file: {error}") from None
    if kind is NODES:
        return convert_nested_frame(frame, str(source), "row")
    return Table(str(source), *convert_frame_to_cells(frame), unit="row")


def _read_json(source: Source, context: ReaderContext, kind: TableKind) -> Table:
    content = source.read_text(context).encode()
    try:
        frame = _parse_json(content)
    except (pl.exceptions.PolarsError, ValueError, TypeError) as error:
        raise TercetError(
            f"{source} is not JSON or JSON Lines with one object or array per record: "
            f"{str(error).partition('\n')[0][:200]}"
        ) from None
    if {"@context", "@graph", "@id"} & set(frame.columns):
        raise TercetError(f"{source} is JSON-LD. Give it the suffix .jsonld.")
    nodes = _extract_records(frame, _NODE_KEYS)
    records = nodes if kind is NODES else _extract_records(frame, _EDGE_KEYS)
    table = convert_nested_frame(frame if records is None else records, str(source), "record")
    if kind is NODES or nodes is None:
        return table
    return replace(table, node_table=convert_nested_frame(nodes, str(source), "record"))


def _parse_json(content: bytes) -> pl.DataFrame:
    # Polars reads only records that are objects.
    if re.match(rb"\s*\[\s*\[", content):
        return _convert_arrays(json.loads(content))
    if re.match(rb'\s*\[\s*["\d]', content):
        return _convert_arrays([json.loads(line) for line in content.splitlines() if line.strip()])
    # Neo4j's APOC writes JSON Lines with the suffix .json, so the suffix does not tell them apart.
    is_json_lines = re.match(rb"\s*\{.*\}\s*\n\s*\{", content)
    read = pl.read_ndjson if is_json_lines else pl.read_json
    return read(io.BytesIO(content), infer_schema_length=None)


def _convert_arrays(records: list[list[object]]) -> pl.DataFrame:
    return pl.DataFrame(
        pl.Series(str(index), [None if v is None else str(v) for v in values], pl.String)
        for index, values in enumerate(zip_longest(*records))
    )


def _extract_records(frame: pl.DataFrame, keys: tuple[str, ...]) -> pl.DataFrame | None:
    """The records that a single JSON object lists under one of `keys`, if there are any."""
    for key in keys:
        if len(frame) == 1 and isinstance(dtype := frame.schema.get(key), pl.List):
            if isinstance(dtype.inner, pl.Struct):
                return frame[key].explode().struct.unnest()
            if isinstance(dtype.inner, pl.List):
                return _convert_arrays(frame[key].explode().to_list())
    return None


def _read_workbook(source: Source, context: ReaderContext, kind: TableKind) -> Table:
    """The first sheet with a header of `kind`, or else the first sheet with content."""
    sheets = _read_sheets(source, context)
    samples = {name: _sample_rows(cells) for name, cells in sheets.items()}

    def find_sheet(sheet_kind: TableKind) -> str | None:
        return next(
            (name for name, rows in samples.items() if has_header_row(rows, context, sheet_kind)),
            None,
        )

    def convert_sheet(name: str, sheet_context: ReaderContext, sheet_kind: TableKind) -> Table:
        table_name = f"{source}, sheet {name!r}"
        layout = infer_layout(samples[name], table_name, sheet_context, sheet_kind)
        cells = sheets[name].filter(pl.col("line") >= layout.first_line)
        return separate_header(Table(table_name, cells, None, "row"), layout, sheet_context)

    sheet = find_sheet(kind) or next(iter(sheets))
    table = convert_sheet(sheet, context, kind)
    if kind is NODES:
        return table
    del samples[sheet]
    context = context.reset_layout()
    if node_sheet := find_sheet(NODES):
        table = replace(table, node_table=convert_sheet(node_sheet, context, NODES))
    if ignored_sheets := [repr(name) for name in samples if name != node_sheet]:
        context.notes.append(f"{table.name}: ignored the other sheets {', '.join(ignored_sheets)}.")
    return table


def _read_sheets(source: Source, context: ReaderContext) -> dict[str, pl.DataFrame]:
    """The `Table.cells` of each sheet that has content."""
    from fastexcel import FastExcelError

    try:
        frames = pl.read_excel(
            source.read_bytes(),
            sheet_id=0,
            has_header=False,
            infer_schema_length=0,
            drop_empty_rows=False,
            drop_empty_cols=False,
            raise_if_empty=False,
            read_options={"skip_rows": 0},  # keeps leading empty rows, and so the row numbers
        )
    except (FastExcelError, pl.exceptions.PolarsError) as error:
        reason = str(error).partition("\n")[0]
        raise TercetError(f"{source} is not a readable workbook: {reason}") from None
    is_in_table = pl.col("line") > (context.format.skip_lines or 0)
    sheets = {
        name: cells
        for name, frame in frames.items()
        if frame.width and len(cells := convert_frame_to_cells(frame)[0].filter(is_in_table))
    }
    if not sheets:
        raise TercetError(f"{source} is empty.")
    return sheets


def _sample_rows(cells: pl.DataFrame) -> dict[int, list[str]]:
    rows = cells.head(SAMPLE_SIZE).iter_rows()
    return {line: strip_trailing_cells(row, EDGES.min_width) for line, *row in rows}
