"""The form that every tabular format is converted to: string columns with optional titles."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from tercet.common.errors import TercetError
from tercet.readers.headers import is_edge_header, is_node_header

LIST_SEPARATOR = "|"
_SAMPLE_SIZE = 50_000


class TableKind(NamedTuple):
    content: str  # what messages call the rows
    min_width: int
    is_header: Callable[[list[str], Sequence[list[str]]], bool]


EDGES = TableKind("triples", 3, is_edge_header)
NODES = TableKind("nodes", 1, is_node_header)


@dataclass(frozen=True)
class Table:
    name: str  # of its source, for messages
    cells: pl.DataFrame  # `line`, then the string columns "0", "1" and so on, without nulls
    titles: Sequence[str] | None
    unit: str = "line"  # what `line` counts
    may_have_unknown_header: bool = False  # whether the first row could be unrecognized titles
    list_indices: frozenset[int] = frozenset()  # columns of lists, joined by LIST_SEPARATOR
    node_table: Table | None = None  # another table of the same file, which describes the nodes

    @property
    def indices(self) -> range:
        return range(self.cells.width - 1)

    def get_column(self, index: int) -> pl.Series:
        return self.cells[str(index)]

    def sample_column(self, index: int) -> pl.Series:
        """Evenly spaced cells of a column. The rows are the same for every `index`."""
        return self.get_column(index).gather_every(len(self.cells) // _SAMPLE_SIZE + 1)

    def has_content(self, index: int) -> bool:
        column = self.get_column(index)
        return any(column.head(1)) or (column != "").any()

    def describe_column(self, index: int) -> str:
        title = self.titles[index].strip() if self.titles else ""
        return f"the column {title[:60]!r}" if title else f"column {index + 1}"

    def format_columns(self, indices: Iterable[int]) -> str:
        """The value of the option `columns` that selects `indices`."""
        indices = list(indices)
        if self.titles:
            titles = [self.titles[index].strip() for index in indices]
            all_titles = [title.strip().casefold() for title in self.titles]
            is_identifier = re.compile(r"[A-Za-z_]\w*", re.ASCII).fullmatch
            if all(is_identifier(t) and all_titles.count(t.casefold()) == 1 for t in titles):
                return f"[{','.join(titles)}]"
        return f"[{','.join(str(index + 1) for index in indices)}]"

    def reject_rows(self, is_invalid: pl.Series, index: int, problem: str) -> None:
        """Raise for the first row of the mask `is_invalid`, quoting its cell in column `index`."""
        if is_invalid.any():
            row = is_invalid.arg_true()[0]
            raise TercetError(
                f"{self.name}, {self.unit} {self.cells['line'][row]}: "
                f"{self.get_column(index)[row][:80]!r} in {self.describe_column(index)} {problem}"
            )


def convert_frame_to_cells(frame: Any) -> tuple[pl.DataFrame, Sequence[str] | None]:
    """The `cells` and `titles` of a `Table` for a pandas or polars DataFrame.

    Nested columns become empty. Titles that only number the columns become None.
    """
    if not isinstance(frame, pl.DataFrame):
        # Python objects preserve columns of mixed types, and need no pyarrow.
        objects = frame.astype(object).where(frame.notna(), None)
        frame = pl.DataFrame(
            pl.Series(str(title), [None if v is None else str(v) for v in column], pl.String)
            for title, column in objects.items()
        )
    cells = frame.select(
        (pl.lit(None, pl.String) if dtype.is_nested() else pl.nth(index).cast(pl.String))
        .fill_null("")
        .alias(str(index))
        for index, dtype in enumerate(frame.dtypes)
    )
    cells = cells.with_row_index("line", 1).filter(pl.any_horizontal(pl.exclude("line") != ""))
    is_numbered = all(title.removeprefix("column_").isdigit() for title in frame.columns)
    return cells, None if is_numbered else frame.columns


def convert_nested_frame(frame: pl.DataFrame, name: str, unit: str) -> Table:
    """A table with a column `a.b` for each struct field, and with joined lists."""
    columns: list[pl.Series] = []
    list_indices = set()
    pending = frame.get_columns()[::-1]
    while pending:
        column = pending.pop()
        if isinstance(column.dtype, pl.Struct):
            fields = [column.struct.field(field) for field in reversed(column.struct.fields)]
            pending += [field.alias(f"{column.name}.{field.name}") for field in fields]
            continue
        if isinstance(column.dtype, pl.List) and not column.dtype.inner.is_nested():
            column = column.cast(pl.List(pl.String))
            if (column.list.len() > 1).any():
                list_indices.add(len(columns))
            column = column.list.join(LIST_SEPARATOR)
        columns.append(column)
    if all(column.dtype.is_nested() for column in columns):
        raise TercetError(f"{name} has no records with text or number fields.")
    cells, titles = convert_frame_to_cells(pl.DataFrame(columns))
    return Table(name, cells, titles, unit, list_indices=frozenset(list_indices))
