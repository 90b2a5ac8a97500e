"""Builds the table of a report section."""

from collections.abc import Sequence
from typing import NamedTuple

from tercet.reports.bootstrap import Gap
from tercet.reports.comparison import Comparison, Row
from tercet.reports.metrics import Statistics, compute_statistics
from tercet.reports.options import MODEL_KEY, abbreviate_keys, find_varying_keys
from tercet.reports.report import Section
from tercet.reports.table import Cell, Column, Table, drop_empty_columns
from tercet.reports.text import escape_unprintable

_SECONDARY_METRICS = ("mr", "hits@3", "tie_share", "precision", "recall", "f1", "auc")


class PublishedValue(NamedTuple):
    metric: str
    value: float
    citation: str


def build_section_table(section: Section) -> Table:
    comparison, rows = section.comparison, section.comparison.rows
    citations = list(dict.fromkeys(result.citation for result in section.published.values()))
    published_values = [find_published_value(section, row) for row in rows]
    option_columns = _build_option_columns(comparison)
    metric_columns = _build_additional_metric_columns(comparison, published_values)
    baselines = [section.baselines.metrics[row].get(comparison.test_metric) for row in rows]
    columns = [
        Column("#", [Cell.from_value(rank) for rank in compute_ranks(comparison)]),
        *(column for column in option_columns if not column.is_hidden),
        Column("seeds", [Cell.from_value(len(row.runs)) for row in rows]),
        _build_metric_column(rows, comparison.validation_metric),
        _build_metric_column(rows, comparison.test_metric),
        Column("gap", [_format_gap(section.gaps.get(row)) for row in rows]),
        Column("frequency", [_format_metric(compute_statistics([value])) for value in baselines]),
        Column(
            "published",
            [_format_published(value, comparison, citations) for value in published_values],
        ),
        *(column for column in metric_columns if not column.is_hidden),
        Column("seconds", [_format_seconds(row.seconds) for row in rows]),
        *(column for column in (*metric_columns, *option_columns) if column.is_hidden),
        Column("runs", [Cell.from_value(format_run_names(row)) for row in rows], is_hidden=True),
    ]
    references = [f"[{number}] {citation}." for number, citation in enumerate(citations, 1)]
    return Table(
        title=escape_unprintable(comparison.title),
        caption=escape_unprintable(section.ranking_summary),
        columns=drop_empty_columns(columns),
        notes=[*map(escape_unprintable, section.notes), *references],
    )


def compute_ranks(comparison: Comparison) -> list[int | None]:
    """Rows with equal validation metrics have equal ranks; a row without one has None."""
    rank_by_mean: dict[float, int] = {}
    means = (row.compute_mean(comparison.validation_metric) for row in comparison.rows)
    return [
        None if mean is None else rank_by_mean.setdefault(mean, rank)
        for rank, mean in enumerate(means, 1)
    ]


def find_published_value(section: Section, row: Row) -> PublishedValue | None:
    """Use the comparison's metric if it was published, and otherwise another that `row` has."""
    if not (result := section.published.get(row)):
        return None
    metric = section.comparison.metric
    for name in (f"test/{metric}", f"test/optimistic/{metric}", *result.metrics):
        if name in result.metrics and name.startswith("test/") and row.compute_statistics(name):
            return PublishedValue(name, result.metrics[name], result.citation)
    return None


def format_run_names(row: Row) -> str:
    return ", ".join(run.name for run in row.runs)


def _build_option_columns(comparison: Comparison) -> list[Column]:
    """The model and the swept options are visible. Options that they determine are hidden."""
    settings = [row.options for row in comparison.rows]
    visible_keys = [MODEL_KEY, *comparison.swept_keys]
    keys = list(dict.fromkeys(visible_keys + find_varying_keys(settings)))
    return [
        Column(
            title,
            [Cell.from_value(options.get(key)) for options in settings],
            is_hidden=key not in visible_keys,
        )
        for key, title in abbreviate_keys(keys).items()
    ]


def _build_additional_metric_columns(
    comparison: Comparison, published_values: Sequence[PublishedValue | None]
) -> list[Column]:
    """Return a column for each test metric other than the comparison's own."""
    published_metrics = {value.metric for value in published_values if value}
    columns = []
    for metric in comparison.metric_names:
        if metric.startswith("test/") and metric != comparison.test_metric:
            name = metric.removeprefix("test/")
            is_secondary = "/" in name or name in _SECONDARY_METRICS
            # A published value is shown only together with the measured value of its metric.
            is_hidden = is_secondary and metric not in published_metrics
            columns.append(_build_metric_column(comparison.rows, metric, is_hidden))
    return columns


def _build_metric_column(rows: Sequence[Row], metric: str, is_hidden: bool = False) -> Column:
    cells = [_format_metric(row.compute_statistics(metric)) for row in rows]
    return Column(escape_unprintable(metric), cells, is_hidden)


def _format_metric(statistics: Statistics | None) -> Cell:
    if statistics is None:
        return Cell()
    mean, std = statistics
    digits = 4 if abs(mean) <= 1 else 2 if abs(mean) < 100 else 1
    return Cell(f"{mean:.{digits}f}", "" if std is None else f"± {std:.{digits}f}", mean)


def _format_published(
    published: PublishedValue | None, comparison: Comparison, citations: list[str]
) -> Cell:
    if published is None:
        return Cell()
    annotation = f"[{citations.index(published.citation) + 1}]"
    if published.metric != comparison.test_metric:
        annotation = f"{published.metric.removeprefix('test/')} {annotation}"
    return Cell(f"{published.value:g}", annotation, published.value)


def _format_gap(gap: Gap | None) -> Cell:
    if gap is None:
        return Cell()
    return Cell(f"{gap.value:+.4f}", f"[{gap.low:+.4f}, {gap.high:+.4f}]", gap.value)


def _format_seconds(seconds: float | None) -> Cell:
    if seconds is None:
        return Cell()
    return Cell(f"{seconds:.1f}" if seconds < 100 else f"{seconds:.0f}", sort_value=seconds)
