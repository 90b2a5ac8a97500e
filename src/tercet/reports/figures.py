"""Builds the parts of Plotly figures as JSON-serializable dictionaries."""

import html
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tercet.reports.metrics import Statistics
from tercet.reports.text import escape_unprintable

PlotlyObject = dict[str, Any]  # a figure, trace, axis or shape
# A row has the same color in every chart. Further rows are gray, or are omitted.
ROW_COLORS = (
    *("#2563eb", "#e8710a", "#0d9488", "#c026d3", "#dc2626", "#65a30d"),
    *("#7c3aed", "#92400e", "#0ea5e9", "#db2777", "#ca8a04", "#1e3a8a"),
)
GRAY = "#94a3b8"
MAX_LEGEND_LENGTH, _MAX_TICK_LENGTH = 60, 30
_MIN_LOG_SCALE_RATIO = 30


@dataclass
class Chart:
    title: str
    caption: str
    views: dict[str, PlotlyObject]  # figures, by their label in the chart's menu


def escape_plotly(value: object, max_length: int | None = None) -> str:
    """Escape the tags, math and templates that Plotly parses in text."""
    text = escape_unprintable(str(value))
    if max_length and len(text) > max_length:
        # Names usually differ at the end, so the suffix is the longer part.
        prefix_length = max_length // 3
        suffix_length = max_length - prefix_length - 1
        text = f"{text[:prefix_length]}…{text[-suffix_length:]}"
    return html.escape(text, quote=False).replace("$", "&#36;").replace("%{", "%&#123;")


def get_row_color(row_index: int) -> str:
    return ROW_COLORS[row_index] if row_index < len(ROW_COLORS) else GRAY


def build_figure(
    traces: list[PlotlyObject], x_axis: PlotlyObject, y_axis: PlotlyObject, **layout: Any
) -> PlotlyObject:
    return {"data": traces, "layout": {"xaxis": x_axis, "yaxis": y_axis, **layout}}


def build_axis(title: str = "", **attributes: Any) -> PlotlyObject:
    return {"title": {"text": escape_plotly(title)}, "automargin": True, **attributes}


def build_category_axis(
    labels: Sequence[object], title: str = "", top_down: bool = False
) -> PlotlyObject:
    """Label the coordinates 0, 1, 2 and so on.

    Plotly's own category axis would parse `007` as 7, and merge equal labels.
    """
    axis = build_axis(
        title,
        showgrid=False,
        zeroline=False,
        tickvals=list(range(len(labels))),
        ticktext=[escape_plotly(label, _MAX_TICK_LENGTH) for label in labels],
    )
    if top_down:
        axis["range"] = [len(labels) - 0.5, -0.5]
    return axis


def build_numeric_axis(title: str, values: Sequence[Any]) -> PlotlyObject:
    """The scale is logarithmic if `values` are positive and span a wide range."""
    is_log = values and min(values) > 0 and max(values) > _MIN_LOG_SCALE_RATIO * min(values)
    return build_axis(title, type="log" if is_log else "linear", minorloglabels="complete")


def build_error_bars(points: Iterable[Statistics | None]) -> PlotlyObject:
    return {"array": [point and point.std for point in points], "thickness": 1, "width": 3}
