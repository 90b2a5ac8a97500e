"""Showing labels, which are arbitrary user text, in terminals and in delimited files."""

import re
from collections.abc import Sequence
from typing import Any, override

import polars as pl

# The label column of each name column of an output table.
LABEL_COLUMNS = {"head": "head_label", "relation": "relation_label", "tail": "tail_label"}

# Both patterns are valid for `re` and for Polars.
_LINE_BREAKS_AND_TABS = r"[\t-\r\x85\u2028\u2029]+"
# The C0 and C1 controls, and the characters that reverse the direction of the rest of a line.
_CONTROL_CHARACTERS = r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
_REPLACEMENT = "\N{REPLACEMENT CHARACTER}"


def sanitize_text(text: str) -> str:
    """`text` on one line, without tabs or control characters."""
    return re.sub(_CONTROL_CHARACTERS, _REPLACEMENT, re.sub(_LINE_BREAKS_AND_TABS, " ", text))


def sanitize_column(column: pl.Expr) -> pl.Expr:
    """As `sanitize_text`, for a string column."""
    single_line = column.str.replace_all(_LINE_BREAKS_AND_TABS, " ")
    return single_line.str.replace_all(_CONTROL_CHARACTERS, _REPLACEMENT)


def format_display_name(name: str, label: str | None) -> str:
    """`Metformin [DB00331]`, or `name` alone if `label` adds nothing."""
    return f"{sanitize_text(label)} [{name}]" if label and label != name else name


class DisplayNames(Sequence[str]):
    """The `format_display_name` of each name, computed on access."""

    def __init__(self, names: Sequence[str], labels: Sequence[str] | None) -> None:
        self._names, self._labels = names, labels

    @override
    def __len__(self) -> int:
        return len(self._names)

    @override
    def __getitem__(self, index: Any) -> Any:
        label = self._labels[index] if self._labels else None
        return format_display_name(self._names[index], label)
