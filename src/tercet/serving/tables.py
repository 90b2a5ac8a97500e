"""Writing tables and vectors so that every name reads back unchanged and as text."""

import re
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

import polars as pl
import polars.selectors as cs

from tercet.common.files import open_output
from tercet.serving.labels import LABEL_COLUMNS, sanitize_column

if TYPE_CHECKING:  # reports write tables too, and do not import PyTorch
    from torch import Tensor

_FORMULA_PREFIX = r"^([=+\-@\t\r']|\s+[=+\-@])"  # of a cell that a spreadsheet would evaluate
_VECTORS_PER_WRITE = 50_000
_LABELS = cs.by_name(*LABEL_COLUMNS.values(), require_all=False) & cs.string()


def write_table(table: pl.DataFrame, path: Path | None, output_format: str) -> None:
    """Write `table` as tsv, csv, json or parquet. If `path` is None, write to standard output."""
    with open_output(path) as stream:
        if output_format == "parquet":
            buffer = BytesIO()  # Polars would wrap the stream's OSError in another exception type
            table.write_parquet(buffer)
            stream.write(buffer.getbuffer())
        elif output_format == "json":
            stream.write(_format_json(table).encode())
        elif output_format == "csv":
            stream.write(_format_csv(table, include_bom=path is not None).encode())
        else:
            stream.write(_format_tsv(table).encode())


def _format_json(table: pl.DataFrame) -> str:
    # Polars escapes only the C0 controls, and a terminal also interprets the C1 controls.
    text = table.write_json() + "\n"
    return text if text.isascii() else re.sub(r"[\x80-\x9f]", _escape_json_character, text)


def _escape_json_character(match: re.Match[str]) -> str:
    return f"\\u{ord(match[0]):04x}"


def _format_csv(table: pl.DataFrame, include_bom: bool) -> str:
    table = table.with_columns(sanitize_column(_LABELS))
    escaped_table = table.with_columns(cs.string().str.replace(_FORMULA_PREFIX, "'$1"))
    # Quoting every name keeps one with a semicolon in a single cell in any locale, and the
    # byte-order mark tells Excel that the encoding is UTF-8.
    return escaped_table.write_csv(quote_style="non_numeric", include_bom=include_bom)


def _format_tsv(table: pl.DataFrame) -> str:
    table = table.with_columns(sanitize_column(_LABELS))
    needs_quotes = any(
        column.str.contains(r"[\t\r\n]").any() for column in table.select(cs.string())
    )
    if needs_quotes:
        return table.write_csv(separator="\t", quote_style="non_numeric")
    # A CSV parser would take a label's leading quote as the start of a cell that spans rows.
    quoted_labels = '"' + _LABELS.as_expr().str.replace_all('"', '""') + '"'
    labels = pl.when(_LABELS.str.starts_with('"')).then(quoted_labels).otherwise(_LABELS)
    return table.with_columns(labels.name.keep()).write_csv(separator="\t", quote_style="never")


def write_vectors(
    names: list[str],
    labels: list[str | None] | None,
    vectors: Tensor,
    path: Path | None,
    output_format: str,
) -> int:
    """Write `vectors` [n, width] as parquet, or as word2vec text, which omits `labels`.

    Returns the number of `names` that had to be percent-encoded.
    """
    if output_format == "parquet":
        table = pl.DataFrame({"name": names, "vector": vectors.numpy()})
        if labels is not None:
            table.insert_column(1, pl.Series("label", labels, pl.String))
        write_table(table, path, output_format)
        return 0
    # In word2vec text a name ends at white space. Encoding `%` too keeps the names distinct.
    tokens = names
    if any(re.search(r"\s", name) for name in names):
        tokens = [re.sub(r"[\s%]", lambda match: quote(match[0]), name) for name in names]
    table = pl.DataFrame(vectors.numpy()).insert_column(0, pl.Series("name", tokens))
    with open_output(path) as stream:
        stream.write(f"{len(names)} {vectors.shape[1]}\n".encode())
        for chunk in table.iter_slices(_VECTORS_PER_WRITE):
            text = chunk.write_csv(separator=" ", include_header=False, quote_style="never")
            stream.write(text.encode())
    return sum(token != name for token, name in zip(tokens, names, strict=True))
