"""Recognizes and parses the values of a column: truth values, numbers and dates."""

import polars as pl

from tercet.readers.table import Table

TRUE_VALUES = ("1", "+1", "1.0", "true", "yes")
FALSE_VALUES = ("0", "-1", "0.0", "-1.0", "false", "no")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = "|".join(
    (
        r"[+-]?[\d#]{4}([-/.][\d#]{1,2}){2}([t ].*)?",  # YAGO writes unknown digits as #
        r"\d{4}-\d\d",
        r"\d{1,2}[-/.]\d{1,2}[-/.](\d\d|\d{4})(,? .*)?",
        rf"(\d{{1,2}}[ -])?{_MONTH}\.?( \d{{1,2}},)?[ -]\d{{2,4}}( .*)?",
        r"(1\d|20|21)\d\d(\.0)?",
    )
)


def normalize_cells(cells: pl.Series) -> pl.Series:
    return cells.str.strip_chars().str.to_lowercase()


def sample_values(table: Table, index: int) -> pl.Series:
    """A sample of the non-empty cells of a column, normalized."""
    values = normalize_cells(table.sample_column(index))
    return values.filter(values != "")


def matches_pattern(table: Table, index: int, pattern: str) -> bool:
    """Whether a column has values, and all sampled ones match the regular expression."""
    values = sample_values(table, index)
    return len(values) > 0 and values.str.contains(f"^({pattern})$").all()


def contains_dates(table: Table, index: int) -> bool:
    return matches_pattern(table, index, _DATE)


def contains_numbers(table: Table, index: int) -> bool:
    """Whether most values of a column are numbers."""
    values = sample_values(table, index)
    return 2 * parse_numbers(values).count() > len(values)


def contains_truth_values(table: Table, index: int) -> bool:
    """Whether most values of a column are in TRUE or FALSE."""
    values = sample_values(table, index)
    return 2 * values.is_in(TRUE_VALUES + FALSE_VALUES).sum() > len(values)


def parse_numbers(cells: pl.Series) -> pl.Series:
    """Float64 values, null where a cell is not a number. `0,5` is 0.5; `1,234` is ambiguous."""
    numbers = cells.cast(pl.Float64, strict=False)
    if not numbers.has_nulls():
        return numbers
    cells = cells.str.strip_chars()
    if not cells.filter(cells.str.contains(",")).str.contains(r"^[1-9]\d{0,2},\d{3}$").all():
        cells = cells.str.replace(",", ".", literal=True)
    return cells.cast(pl.Float64, strict=False)


def parse_truth_values(table: Table, index: int, advice: str) -> pl.Series:
    values = normalize_cells(table.get_column(index))
    problem = f"is read as a label, but is not 1, 0, -1, true or false. {advice}"
    table.reject_rows(~values.is_in(TRUE_VALUES + FALSE_VALUES), index, problem)
    return values.is_in(TRUE_VALUES)


def parse_negations(table: Table, index: int) -> pl.Series:
    """KGX writes `True` for a negated triple, and SSSOM writes `Not`."""
    values = normalize_cells(table.get_column(index))
    is_negated = values.is_in([*TRUE_VALUES, "not"])
    is_valid = is_negated | values.is_in([*FALSE_VALUES, "", "none", "null", "nan", "na"])
    table.reject_rows(~is_valid, index, "is not true, false, Not or empty.")
    return is_negated


def parse_weights(table: Table, index: int, notes: list[str]) -> pl.Series:
    """Finite, non-negative Float32 weights. An empty cell is 1."""
    cells = table.get_column(index)
    weights = parse_numbers(cells).cast(pl.Float32)
    is_valid = (weights.is_finite() & (weights >= 0)).fill_null(False)
    if weights.has_nulls():
        is_empty = cells.str.strip_chars() == ""
        is_valid |= is_empty
        if empty_count := is_empty.sum():
            notes.append(f"{table.name}: {empty_count:,} rows have no weight, and get weight 1.")
    problem = (
        "is not a valid weight: expected a finite number that is at least 0. To ignore the "
        "column, set data.weight_column=false."
    )
    table.reject_rows(~is_valid, index, problem)
    return weights.fill_null(1)
