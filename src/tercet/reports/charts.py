"""Charts of a comparison's rows: gaps, run time, training curves and per-relation metrics."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from tercet.reports.bootstrap import Gap
from tercet.reports.comparison import Comparison, Row
from tercet.reports.figures import (
    GRAY,
    MAX_LEGEND_LENGTH,
    ROW_COLORS,
    Chart,
    PlotlyObject,
    build_axis,
    build_category_axis,
    build_error_bars,
    build_figure,
    build_numeric_axis,
    escape_plotly,
    get_row_color,
)
from tercet.reports.metrics import Statistics
from tercet.reports.report import Section
from tercet.reports.runs import Run
from tercet.reports.schema import Metrics

_MAX_GAP_ROWS = 25
_RELATIONS_PER_VIEW = 20
_INITIALLY_VISIBLE_BARS = 3
_MAX_CURVE_POINTS = 400
_UNPLOTTED_HISTORY_KEYS = {"epoch", "train/triples", "train/seconds", "val/seconds"}


class _TimePoint(NamedTuple):
    label: str
    color: str
    seconds: float
    statistics: Statistics


def build_gap_chart(section: Section) -> Chart:
    """One view per reference row, starting with the section's reference."""
    comparison, views = section.comparison, {}
    references = [section.reference] if section.reference else []
    for reference in dict.fromkeys(references + comparison.rows[:_MAX_GAP_ROWS]):
        if gaps := dict(list(section.bootstrap.compute_gaps(reference).items())[:_MAX_GAP_ROWS]):
            views[f"from {reference.label}"] = _plot_gaps(comparison, gaps)
    caption = "95% paired bootstrap intervals. An open marker means that the interval includes 0."
    return Chart("Gaps", caption + _describe_row_limit(comparison, _MAX_GAP_ROWS), views)


def _plot_gaps(comparison: Comparison, gaps: dict[Row, Gap]) -> PlotlyObject:
    trace = {
        "mode": "markers",
        "x": [gap.value for gap in gaps.values()],
        "y": list(range(len(gaps))),
        "error_x": {
            "array": [gap.high - gap.value for gap in gaps.values()],
            "arrayminus": [gap.value - gap.low for gap in gaps.values()],
            "color": GRAY,
            "width": 0,
        },
        "marker": {
            "size": 9,
            "color": [get_row_color(comparison.rows.index(row)) for row in gaps],
            "symbol": ["circle-open" if gap.includes_zero else "circle" for gap in gaps.values()],
        },
        "hovertext": [
            f"{escape_plotly(row.label)}<br>{gap.value:+.4f} [{gap.low:+.4f}, {gap.high:+.4f}]"
            for row, gap in gaps.items()
        ],
        "hoverinfo": "text",
    }
    title = f"gap in {comparison.test_metric}"
    x_axis = build_axis(title, rangemode="tozero", zerolinecolor="#334155")
    y_axis = build_category_axis([row.label for row in gaps], top_down=True)
    return build_figure([trace], x_axis, y_axis, height=max(360, 22 * len(gaps)))


def build_time_chart(section: Section) -> Chart:
    comparison = section.comparison
    has_test_metric = comparison.test_metric in comparison.metric_names
    metric = comparison.test_metric if has_test_metric else comparison.validation_metric
    points = [
        _TimePoint(row.label, get_row_color(row_index), row.seconds, statistics)
        for row_index, row in enumerate(comparison.rows)
        if row.seconds is not None and (statistics := row.compute_statistics(metric))
    ]
    seconds = [point.seconds for point in points]
    trace = {
        "mode": "markers",
        "x": seconds,
        "y": [point.statistics.mean for point in points],
        "error_y": build_error_bars(point.statistics for point in points) | {"color": GRAY},
        "marker": {"size": 10, "color": [point.color for point in points]},
        "hovertext": [
            f"{escape_plotly(point.label)}<br>{point.statistics.mean:.4f} in {point.seconds:,.1f} s"
            for point in points
        ],
        "hoverinfo": "text",
    }
    baselines = {metrics.get(metric) for metrics in section.baselines.metrics.values()} - {None}
    baseline_lines = [
        {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": baseline, "y1": baseline}
        | {"line": {"color": GRAY, "dash": "dot"}, "label": {"text": "frequency"}}
        for baseline in baselines
    ]
    x_axis = build_numeric_axis("wall time in seconds", seconds)
    figure = build_figure([trace], x_axis, build_axis(metric), shapes=baseline_lines)
    caption = "Wall time of the full run. Runs may have used different hardware."
    return Chart("Metric by run time", caption, {metric: figure} if points else {})


def build_training_chart(comparison: Comparison) -> Chart:
    rows = comparison.rows[: len(ROW_COLORS)]
    histories = [run.details.history for row in rows for run in row.runs]
    keys = {key for history in histories if history for key in history[0]}
    views = {}
    for key in sorted(keys - _UNPLOTTED_HISTORY_KEYS):
        traces = [
            trace for index, row in enumerate(rows) for trace in _build_curves(row, index, key)
        ]
        views[key] = build_figure(traces, build_axis("epoch"), build_axis(key), showlegend=True)
    caption = "One line per seed. select/ is the validation metric that selected the best epoch."
    return Chart("Training", caption + _describe_row_limit(comparison, len(ROW_COLORS)), views)


def _build_curves(row: Row, row_index: int, key: str) -> list[PlotlyObject]:
    histories = filter(None, (_sample_history(run, key) for run in row.runs))
    return [
        {
            "mode": "lines" if len(epochs) > 1 else "markers",
            "x": [epoch.get("epoch") for epoch in epochs],
            "y": [float(f"{epoch[key]:.5g}") for epoch in epochs],
            "name": escape_plotly(row.label, MAX_LEGEND_LENGTH),
            "legendgroup": str(row_index),
            "showlegend": seed_index == 0,
            "line": {"color": get_row_color(row_index), "width": 1.5},
            "hoverlabel": {"namelength": -1},
        }
        for seed_index, epochs in enumerate(histories)
    ]


def _sample_history(run: Run, key: str) -> list[Metrics]:
    """Return evenly spaced epochs that have `key`, including the last one."""
    epochs = [epoch for epoch in run.details.history if epoch.get(key) is not None]
    stride = len(epochs) // _MAX_CURVE_POINTS + 1
    return epochs[::-stride][::-1]


def build_relation_chart(section: Section) -> Chart:
    rows = section.comparison.rows[: len(ROW_COLORS)]
    relation_metrics: dict[str, Metrics] = {}
    for row in rows:
        for relation, metrics in row.runs[0].details.per_relation.items():
            relation_metrics.setdefault(relation, {}).update(metrics)
    metric = _select_relation_metric(section.comparison, relation_metrics)
    split = metric.partition("/")[0]
    fact_counts = {
        relation: metrics.get(f"{split}/facts") or 0
        for relation, metrics in relation_metrics.items()
        if metric in metrics
    }
    all_relations = sorted(fact_counts, key=lambda relation: -fact_counts[relation])
    baseline, views = section.baselines.get_relation_metrics(rows[0]), {}
    for start in range(0, len(all_relations), _RELATIONS_PER_VIEW):
        relations = all_relations[start : start + _RELATIONS_PER_VIEW]
        traces = [_build_bars(row, index, relations, metric) for index, row in enumerate(rows)]
        if baseline:
            values = [baseline.get(relation, {}).get(metric) for relation in relations]
            traces.append(_build_baseline_markers(relations, values, fact_counts))
        views[f"{start + 1} to {start + len(relations)} of {len(all_relations):,}"] = build_figure(
            traces,
            build_axis(metric),
            build_category_axis(relations, top_down=True),
            height=max(360, 160 + 24 * len(relations)),
            showlegend=True,
        )
    caption = "Means over seeds, most frequent relation first. Click the legend to toggle a row."
    return Chart("Metric by relation", caption, views)


def _select_relation_metric(comparison: Comparison, relation_metrics: Mapping[str, Metrics]) -> str:
    """Return the comparison's metric if relations have it, otherwise another one, or ""."""
    names = {name for metrics in relation_metrics.values() for name in metrics}
    names -= {"test/facts", "val/facts"}
    candidates = [comparison.test_metric, comparison.validation_metric, *sorted(names)]
    return next((name for name in candidates if name in names), "")


def _build_bars(row: Row, row_index: int, relations: Sequence[str], metric: str) -> PlotlyObject:
    return {
        "type": "bar",
        "orientation": "h",
        "name": escape_plotly(row.label, MAX_LEGEND_LENGTH),
        "x": [_compute_relation_mean(row, relation, metric) for relation in relations],
        "marker": {"color": get_row_color(row_index)},
        "visible": True if row_index < _INITIALLY_VISIBLE_BARS else "legendonly",
        "hoverinfo": "x+name",
        "hoverlabel": {"namelength": -1},
    }


def _build_baseline_markers(
    relations: Sequence[str], values: list[float | None], fact_counts: Mapping[str, float]
) -> PlotlyObject:
    return {
        "mode": "markers",
        "name": "frequency baseline",
        "x": values,
        "y": list(range(len(relations))),
        "marker": {"symbol": "line-ns", "size": 16, "line": {"color": "#0f172a", "width": 2}},
        "hovertext": [
            escape_plotly(relation)
            + (f": {fact_counts[relation]:,.0f} facts" if fact_counts[relation] else "")
            for relation in relations
        ],
        "hoverinfo": "x+text+name",
    }


def _compute_relation_mean(row: Row, relation: str, metric: str) -> float | None:
    values = [run.details.per_relation.get(relation, {}).get(metric) for run in row.runs]
    samples = [value for value in values if value is not None]
    return round(fmean(samples), 4) if samples else None


def _describe_row_limit(comparison: Comparison, row_limit: int) -> str:
    return f" The first {row_limit} rows are shown." if len(comparison.rows) > row_limit else ""
