"""Writes a report as CSV: one line per row, with all metrics and varying options, unrounded."""

from pathlib import Path
from typing import Any

lazy import polars as pl

from tercet.reports.comparison import Row
from tercet.reports.options import MODEL_KEY, find_varying_keys, format_value
from tercet.reports.report import Report, Section
from tercet.reports.section_table import compute_ranks, find_published_value, format_run_names
from tercet.reports.text import escape_unprintable
lazy from tercet.serving.tables import write_table


def write_csv(report: Report, output_path: Path | None) -> None:
    """Write to standard output if `output_path` is None."""
    settings = [row.options for section in report.sections for row in section.comparison.rows]
    keys = list(dict.fromkeys([MODEL_KEY, *find_varying_keys(settings)]))
    # A column has one type, so all values of an option become strings if any of them is one.
    string_keys = {
        key for key in keys if any(isinstance(options.get(key), str) for options in settings)
    }
    records = []
    for section in report.sections:
        comparison = section.comparison
        for row, rank in zip(comparison.rows, compute_ranks(comparison), strict=True):
            record: dict[str, Any] = {
                "comparison": escape_unprintable(comparison.title),
                "rank": rank,
            }
            for key in keys:
                value = row.options.get(key)
                is_string = key in string_keys and value is not None
                record[f"config.{key}"] = format_value(value) if is_string else value
            records.append(record | _build_result_fields(section, row))
    write_table(pl.DataFrame(records, infer_schema_length=None), output_path, "csv")


def _build_result_fields(section: Section, row: Row) -> dict[str, Any]:
    comparison = section.comparison
    gap, published = section.gaps.get(row), find_published_value(section, row)
    fields = {
        "seeds": len(row.runs),
        "metric": escape_unprintable(comparison.metric),
        "gap": gap and gap.value,
        "gap_low": gap and gap.low,
        "gap_high": gap and gap.high,
        "frequency": section.baselines.metrics[row].get(comparison.test_metric),
        "published": published and published.value,
        "published_metric": published and published.metric,
        "published_source": published and published.citation,
        "seconds": row.seconds,
        "runs": format_run_names(row),
    }
    for metric in comparison.metric_names:
        # With these prefixes, a spreadsheet cannot parse a column name as a formula.
        if metric.startswith(("val/", "test/", "start/")):
            statistics, name = row.compute_statistics(metric), escape_unprintable(metric)
            fields[name] = statistics and statistics.mean
            fields[f"{name} sd"] = statistics and statistics.std
    return fields
