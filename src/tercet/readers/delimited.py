"""Reads delimited text, such as CSV and TSV, into string columns."""

import csv
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from tercet.common.errors import TercetError
from tercet.readers.format import ReaderContext
from tercet.readers.layout import (
    SAMPLE_SIZE,
    SEPARATORS,
    Layout,
    infer_layout,
    infer_separator,
    split_line,
    strip_trailing_cells,
)
from tercet.readers.source import MAX_LINE_LENGTH, Source
from tercet.readers.table import NODES, Table, TableKind

MAX_COLUMNS = 1000
_QUOTED_FIELD = r'^"(?:[^"]|"")*"$'


def read_delimited(source: Source, context: ReaderContext, kind: TableKind) -> Table:
    source_name, declared = str(source), context.format
    lines = source.read_lines(context).filter(pl.col("line") > (declared.skip_lines or 0))
    has_content = pl.col("text").str.contains(r'[^\s,;|"]')
    sample = lines.head(10 * SAMPLE_SIZE).filter(has_content).head(SAMPLE_SIZE)
    if sample.is_empty():
        raise TercetError(f"{source} holds no {kind.content}.")
    separator_name = declared.separator or infer_separator(
        sample["text"].to_list(), source_name, context, kind
    )
    separator = SEPARATORS[separator_name]
    sample_rows = {line: split_line(text, separator) for line, text in sample.iter_rows()}
    layout = infer_layout(
        sample_rows, source_name, context, kind, is_space_separated=separator == " "
    )
    if (width := layout.width) > MAX_COLUMNS:
        raise TercetError(f"{source} has {width:,} columns; the limit is {MAX_COLUMNS:,}.")
    lines = lines.filter(pl.col("line") >= layout.first_line)
    rows = _split_lines(lines, separator, width, source_name, context)
    allows_short_rows = layout.has_header or kind is NODES
    min_field_count = min(width, kind.min_width) if allows_short_rows else width
    if len(invalid := rows.filter(~pl.col("field_count").is_between(min_field_count, width))):
        raise TercetError(
            f"{source}, line {invalid['line'][0]}: expected {width} {separator_name}-separated "
            f"fields and found {invalid['field_count'][0]}. To use another separator, set "
            f"{context.format_option('separator', '|'.join(SEPARATORS))}."
        )
    cells = rows.drop("field_count").fill_null("")
    return separate_header(Table(source_name, cells, None), layout, context)


def separate_header(table: Table, layout: Layout, context: ReaderContext) -> Table:
    """If `layout` has a header, make the first row of `table` its titles and drop its repeats."""
    if not layout.has_header:
        return replace(table, may_have_unknown_header=context.format.header is None)
    titles = list(table.cells.row(0)[1:])
    is_header = pl.all_horizontal(pl.col(str(i)) == title for i, title in enumerate(titles))
    cells = table.cells.filter(~is_header)
    if repeat_count := len(table.cells) - len(cells) - 1:
        context.notes.append(
            f"{table.name}: skipped {repeat_count:,} lines that repeat the header."
        )
    return replace(table, cells=cells, titles=titles)


def _split_lines(
    lines: pl.DataFrame, separator: str, width: int, source_name: str, context: ReaderContext
) -> pl.DataFrame:
    """The rows with content, as `line`, `width` string columns and `field_count`.

    `field_count` excludes empty fields beyond `width`.
    """
    if separator == " ":
        lines = lines.with_columns(pl.col("text").str.strip_chars(" \t"))
    is_quoted = context.format.quotes
    if is_quoted is None:
        is_quoted = _uses_csv_quoting(lines["text"], separator)
    if is_quoted:
        rows = _split_quoted_lines(lines, separator, width, source_name, context)
    else:
        rows = _split_unquoted_lines(lines, separator, width)
    has_content = pl.any_horizontal(pl.col(str(i)).str.strip_chars() != "" for i in range(width))
    is_kept = has_content.fill_null(False) | (pl.col("field_count") > width)
    return rows.lazy().filter(is_kept).collect(engine="streaming")


def _uses_csv_quoting(texts: pl.Series, separator: str) -> bool:
    """Whether quotes are syntax. Between tabs they are only if they follow a CSV writer's rules."""
    quote_lines = texts.filter(texts.str.contains('"', literal=True))
    if quote_lines.is_empty() or separator != "\t":
        return len(quote_lines) > 0
    sample = quote_lines.head(SAMPLE_SIZE)
    if len(quote_lines) >= len(texts) / 2 and sample.str.contains('"\t"').sum() > len(sample) / 2:
        return True
    cells = quote_lines.str.split("\t").explode()
    cells = cells.filter(cells.str.contains('"', literal=True))
    return cells.str.contains(_QUOTED_FIELD).all() and cells.str.contains('^".*"".*"$').any()


def _split_unquoted_lines(lines: pl.DataFrame, separator: str, width: int) -> pl.DataFrame:
    text = pl.col("text")
    if separator == " ":
        lines = lines.with_columns(text.str.replace_all(r"[ \t]+", " "))
    columns = [str(index) for index in range(width)]
    fields = text.str.splitn(separator, width + 1).struct.rename_fields([*columns, "overflow"])
    rows = lines.lazy().select("line", fields).unnest("text").collect(engine="streaming")
    if rows["overflow"].is_null().all() and not rows[columns[-1]].has_nulls():
        return rows.drop("overflow").with_columns(field_count=width)
    overflow = pl.col("overflow").str.strip_chars_end(separator + " ")
    overflow_count = pl.when(overflow != "").then(
        overflow.str.count_matches(separator, literal=True) + 1
    )
    field_count = pl.sum_horizontal(pl.col(columns).is_not_null(), overflow_count)
    return rows.with_columns(field_count=field_count).drop("overflow")


def _split_quoted_lines(
    lines: pl.DataFrame, separator: str, width: int, source_name: str, context: ReaderContext
) -> pl.DataFrame:
    first_line = lines["line"][0]

    def iterate_lines() -> Iterator[str]:
        """Restores the empty lines, which may be inside a quoted field."""
        expected_line = first_line
        for line, text in lines.iter_rows():
            yield from ["\n"] * (line - expected_line)
            yield text + "\n"
            expected_line = line + 1

    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    has_leading_spaces = separator == " " or (
        separator != "\t" and lines["text"].str.contains(f'{separator} "', literal=True).any()
    )
    reader = csv.reader(
        iterate_lines(), delimiter=separator, strict=True, skipinitialspace=has_leading_spaces
    )
    rows, line = [], first_line
    try:
        for cells in reader:
            if len(cells) > width:
                strip_trailing_cells(cells, width)
            if cells:
                rows.append((line, *cells[:width], *[None] * (width - len(cells)), len(cells)))
            line = first_line + reader.line_num
    except csv.Error:
        raise TercetError(
            f"{source_name}, line {line}: a quoted field is not closed properly. If quotes are "
            f"part of the names, set {context.format_option('quotes', 'false')}."
        ) from None
    columns = {str(index): pl.String for index in range(width)}
    return pl.DataFrame(
        rows, {"line": pl.UInt32, **columns, "field_count": pl.UInt32}, orient="row"
    )
