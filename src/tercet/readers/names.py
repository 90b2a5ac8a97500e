"""Text files with one record per line, such as the descriptions of entity names."""

import polars as pl

from tercet.common.errors import TercetError
from tercet.readers.format import ReaderContext
from tercet.readers.source import Source


def read_descriptions(source: Source, context: ReaderContext) -> dict[str, str]:
    """Read lines of `name<TAB>text`."""
    lines = source.read_lines(context)
    entries = match_lines(lines, source, r"^([^\t]+)\t(.*)$", "a name, a tab and text")
    return dict(entries.drop("line").iter_rows())


def match_lines(lines: pl.DataFrame, source: Source, pattern: str, expected: str) -> pl.DataFrame:
    """`line` and the groups "1", "2" and so on of `pattern`, which `expected` describes."""
    groups = lines.select("line", pl.col("text").str.extract_groups(pattern)).unnest("text")
    if len(invalid := groups.filter(pl.col("1").is_null())):
        raise TercetError(f"{source}, line {invalid['line'][0]}: expected {expected}.")
    return groups
