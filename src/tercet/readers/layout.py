"""Infers the separator, title lines and header of a table from a sample of its rows."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise, takewhile
from typing import NamedTuple

from tercet.common.errors import TercetError
from tercet.readers.format import ReaderContext
from tercet.readers.table import EDGES, TableKind

SEPARATORS = {"tab": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}
SAMPLE_SIZE = 200  # rows from which the layout is inferred
_PUNCTUATION_SEPARATORS = ("comma", "semicolon", "pipe")
_MAX_HEADER_ROW = 20
_MAX_TITLE_NOTES = 3


class Layout(NamedTuple):
    first_line: int  # the lines above it are a title
    has_header: bool
    width: int


def split_line(text: str, separator: str) -> list[str]:
    """The fields of one line. An approximation, as a quoted field may span several lines."""
    cells = text.split() if separator == " " else text.split(separator)
    if '"' in text:
        with suppress(csv.Error):
            cells = next(
                csv.reader([text], delimiter=separator, skipinitialspace=True, strict=True)
            )
    return strip_trailing_cells(cells, EDGES.min_width)


def strip_trailing_cells(cells: list[str], min_width: int) -> list[str]:
    """Remove the blank cells at the end of `cells`, in place, down to `min_width` cells."""
    while len(cells) > min_width and not cells[-1].strip():
        cells.pop()
    return cells


def infer_separator(
    sample: list[str], source_name: str, context: ReaderContext, kind: TableKind
) -> str:
    """The key in `SEPARATORS` that splits the lines in `sample` into a table."""
    tables = {
        name: [split_line(text, separator) for text in sample]
        for name, separator in SEPARATORS.items()
    }
    is_pair_table = context.is_relation_file or len(context.format.columns or ()) == 2
    min_width = 2 if is_pair_table else max(2, kind.min_width)
    # The fraction of the lines that have the most common width.
    regularity = {
        name: _find_common_width(rows, min_width)[1] / len(sample) for name, rows in tables.items()
    }
    for name, rows in tables.items():
        has_header = any(
            len(next_row) >= (len(row) if name == "space" else min(len(row), min_width))
            and _has_titles(row, (), context, kind)
            for row, next_row in pairwise(rows[: _count_header_candidates(rows)])
        )
        if has_header and (name != "space" or regularity["tab"] < 0.5):
            return name
    # Names often contain spaces and punctuation, but rarely tabs.
    if sum("\t" in text for text in sample) >= len(sample) / 2:
        return "tab"
    best_regularity = max(0.5, *(regularity[name] for name in _PUNCTUATION_SEPARATORS))
    candidates = [name for name in _PUNCTUATION_SEPARATORS if regularity[name] == best_regularity]
    if len(candidates) > 1:
        options = " or ".join(context.format_option("separator", name) for name in candidates)
        raise TercetError(f"{source_name} can be split at more than one separator. Set {options}.")
    if candidates:
        return candidates[0]
    # Punctuation that is on every line leads to a more accurate error than spaces would.
    for name in _PUNCTUATION_SEPARATORS:
        if regularity["space"] < 1 and all(SEPARATORS[name] in text for text in sample):
            return name
    if not any(regularity.values()) and all(len(row) == 2 for row in tables["space"]):
        return "space"
    return max(regularity, key=lambda name: regularity[name])


def infer_layout(
    rows_by_line: dict[int, list[str]],
    source_name: str,
    context: ReaderContext,
    kind: TableKind,
    is_space_separated: bool = False,
) -> Layout:
    """Locate the table among the first rows of a file, and note the title lines above it."""
    lines, rows = list(rows_by_line), list(rows_by_line.values())
    min_width = _get_min_width(rows, kind)
    body_width = _find_common_width(rows[1:] or rows, min_width)[0]
    header_index = _find_header_index(rows, body_width, context, kind)
    if context.format.skip_lines is not None:
        start, header_index = 0, (0 if header_index == 0 else None)
    elif header_index is not None:
        start = header_index
    else:
        start = _count_title_rows(rows, body_width, is_space_separated)
    for line, cells in zip(lines[:start], rows, strict=False):
        if _count_filled(cells) == len(cells) == body_width and not cells[0].startswith("#"):
            raise TercetError(
                f"{source_name}, line {line} could be a title or a fact, as a header follows it. "
                f"Set {context.format_option('skip_lines', lines[start] - 1)} to skip the lines "
                f"above the header, or {context.format_option('header', 'false')} if there is none."
            )
        if start <= _MAX_TITLE_NOTES:
            title = cells[0][:60]
            context.notes.append(f"{source_name}: skipped the title on line {line}: {title!r}.")
    if start > _MAX_TITLE_NOTES:
        context.notes.append(f"{source_name}: skipped {start:,} lines above the table.")
    if header_index is not None or context.format.header or _get_declared_titles(context):
        return Layout(lines[start], True, len(rows[start]))
    return Layout(lines[start], False, _find_common_width(rows[start:], min_width)[0])


def has_header_row(
    rows_by_line: dict[int, list[str]], context: ReaderContext, kind: TableKind
) -> bool:
    return _find_header_index(list(rows_by_line.values()), 1, context, kind) is not None


def _get_min_width(rows: list[list[str]], kind: TableKind) -> int:
    """A table of triples may lack the relation column."""
    has_pairs = _find_common_width(rows, 2)[0] == 2 and any(len(row) == 2 for row in rows)
    return min(2, kind.min_width) if has_pairs else kind.min_width


def _count_header_candidates(rows: list[list[str]]) -> int:
    """The number of leading rows that may be the header. SSSOM has many comment lines above it."""
    comments = takewhile(lambda cells: cells[0].startswith("#"), rows)
    return _MAX_HEADER_ROW + sum(1 for _ in comments)


def _find_common_width(rows: Sequence[Sequence[str]], min_width: int) -> tuple[int, int]:
    """The most common row length of at least `min_width`, and the number of rows that have it."""
    widths = Counter(len(cells) for cells in rows if len(cells) >= min_width)
    return (widths.most_common(1) or [(min_width, 0)])[0]


def _count_filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _get_declared_titles(context: ReaderContext) -> set[str]:
    columns = context.format.columns or ()
    return {column.casefold() for column in columns if isinstance(column, str)}


def _has_titles(
    cells: list[str], rows: Sequence[list[str]], context: ReaderContext, kind: TableKind
) -> bool:
    if declared_titles := _get_declared_titles(context):
        return declared_titles <= {cell.strip().casefold() for cell in cells}
    return kind.is_header(cells, rows)


def _find_header_index(
    rows: list[list[str]], body_width: int, context: ReaderContext, kind: TableKind
) -> int | None:
    if context.format.header is False:
        return None
    min_width = 1 if _get_declared_titles(context) else body_width
    for index, cells in enumerate(rows[: _count_header_candidates(rows)]):
        if len(cells) >= min_width and _has_titles(cells, rows, context, kind):
            return index
    return None


def _count_title_rows(rows: list[list[str]], body_width: int, is_space_separated: bool) -> int:
    names = {cell for cells in rows if len(cells) == body_width for cell in cells}
    for index, cells in enumerate(rows[:_MAX_HEADER_ROW]):
        words = re.split(r"[\s,;|]+", " ".join(cells).strip())
        contains_name = any(word in names for word in words)
        if len(cells) != body_width and (is_space_separated or cells[0].startswith("#")):
            is_title = len(cells) != 2 and not contains_name
        else:
            is_title = _count_filled(cells) == 1 and not (len(words) <= 4 and contains_name)
        if not is_title:
            return index
    return 0
