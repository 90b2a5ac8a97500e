"""The options that describe a file's layout, and the state that readers share."""

from dataclasses import dataclass, field, replace
from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from tercet.common.settings import Settings


class Format(Settings):
    """The layout of a table of triples. An option that is None is inferred from the file."""

    separator: Literal["tab", "comma", "semicolon", "pipe", "space"] | None = None
    header: bool | None = None
    # Head, relation, tail and perhaps label, or only head and tail: titles, or positions from 1.
    columns: list[PositiveInt | str] | None = Field(default=None, min_length=2, max_length=4)
    skip_lines: NonNegativeInt | None = None
    quotes: bool | None = None
    trim: bool | None = None
    encoding: str = "utf-8-sig"


@dataclass
class ReaderContext:
    """The format to apply to a user's files, and notes on what the readers skipped or assumed."""

    format: Format = field(default_factory=Format)
    notes: list[str] = field(default_factory=list)
    column_names: tuple[str, ...] = (
        "head",
        "relation",
        "tail",
    )  # what messages call the three columns
    allows_empty_names: bool = False  # whether a name may be empty, as in a file of queries
    uses_flags: bool = False  # whether the user sets options as command-line flags
    reads_attributes: bool = False  # whether to read weights, labels, types and descriptions
    weight_column: int | str | Literal[False] | None = None  # None: find it by its title
    is_training_data: bool = False  # whether to parse weights
    checks_plausibility: bool = False  # whether to check inferred columns against their values
    is_relation_file: bool = False  # whether the file's name may be the relation of all its rows
    blank_node_names: set[str] = field(default_factory=set)  # of the RDF files read so far

    def reset_layout(self) -> ReaderContext:
        """This context without the options that describe the layout of the triples."""
        return replace(self, format=Format(encoding=self.format.encoding))

    def format_option(self, name: str, value: object) -> str:
        """The option `name` with `value`, as a config override or a command-line flag."""
        if not self.uses_flags:
            return f"data.{name}={value}"
        return f"--{name.replace('_', '-')} {str(value).strip('[]')}"
