"""Renders a report as one self-contained HTML file."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from plotly.offline import get_plotlyjs  # type: ignore[import-untyped]

from tercet.reports import charts, sweep_charts
from tercet.reports.comparison import Comparison
from tercet.reports.figures import Chart, get_row_color
from tercet.reports.report import Report, Section
from tercet.reports.section_table import build_section_table
from tercet.reports.table import Table
from tercet.reports.text import escape_unprintable

GENERATOR_TAG = '<meta name="generator" content="Tercet'
_MAX_RULE_TABLES = 20  # per comparison; one table can take 300 kB
_RULE_METRICS = ("weight", "support", "confidence", "pca_confidence", "head_coverage")
_ASSET_DIRECTORY = Path(__file__).with_name("assets")


def render_html(report: Report, reproduction_tables: Sequence[Table] = ()) -> str:
    environment = Environment(
        loader=FileSystemLoader(_ASSET_DIRECTORY),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters["printable"] = lambda value: escape_unprintable(str(value))
    sections = [
        {
            "comparison": section.comparison,
            "table": build_section_table(section),
            "charts": _build_section_charts(section),
            "rules": _build_rule_tables(section.comparison),
        }
        for section in report.sections
    ]
    comparisons = [section.comparison for section in report.sections]
    data_charts = sweep_charts.build_data_option_charts(comparisons)
    return environment.get_template("page.html").render(
        report=report,
        reproduction_tables=reproduction_tables,
        sections=sections,
        data_charts=[chart for chart in data_charts if chart.views],
        get_row_color=get_row_color,
        rule_metrics=_RULE_METRICS,
        version=version("tercet"),
        plotly=get_plotlyjs(),
        style=(_ASSET_DIRECTORY / "page.css").read_text("utf-8"),
        script=(_ASSET_DIRECTORY / "page.js").read_text("utf-8"),
    )


def _build_section_charts(section: Section) -> list[Chart]:
    section_charts = (
        sweep_charts.build_heat_map_chart(section.comparison),
        charts.build_gap_chart(section),
        charts.build_training_chart(section.comparison),
        charts.build_time_chart(section),
        sweep_charts.build_option_chart(section.comparison),
        charts.build_relation_chart(section),
    )
    return [chart for chart in section_charts if chart.views]


def _build_rule_tables(comparison: Comparison) -> dict[str, Any]:
    """For each row, list the rules of its first run that has any."""
    tables: dict[str, Any] = {}
    for row in comparison.rows:
        run = next((run for run in row.runs if run.summary.rules and run.summary.rules.count), None)
        if run and len(tables) < _MAX_RULE_TABLES and (listing := run.details.rules):
            rules = [
                [escape_unprintable(entry.rule), *(getattr(entry, name) for name in _RULE_METRICS)]
                for entry in listing.best
            ]
            tables[f"{row.label} ({run.name})"] = {"totalCount": listing.count, "rules": rules}
    return tables
