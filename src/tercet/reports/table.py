"""The table model that every output format renders."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

from tercet.reports.options import OptionValue, format_value
from tercet.reports.text import escape_unprintable


class Cell(NamedTuple):
    text: str = ""
    annotation: str = ""  # a standard deviation, interval or citation, shown after `text`
    sort_value: OptionValue = None

    @classmethod
    def from_value(cls, value: OptionValue) -> Self:
        return cls(escape_unprintable(format_value(value)), sort_value=value)

    def __str__(self) -> str:
        return f"{self.text} {self.annotation}".strip()


@dataclass
class Column:
    title: str
    cells: list[Cell]
    is_hidden: bool = False  # only the HTML page has it, under "All columns"

    @property
    def is_numeric(self) -> bool:
        return not any(isinstance(cell.sort_value, str) for cell in self.cells)


@dataclass
class Table:
    title: str
    caption: str
    columns: list[Column]
    notes: list[str]

    @property
    def visible_columns(self) -> list[Column]:
        return [column for column in self.columns if not column.is_hidden]


def drop_empty_columns(columns: Iterable[Column]) -> list[Column]:
    return [column for column in columns if any(cell.text for cell in column.cells)]
