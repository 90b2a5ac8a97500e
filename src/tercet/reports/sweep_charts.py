"""Charts of swept options: heat maps for pairs of options, and line plots for numeric options."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations, islice

from tercet.reports.comparison import Comparison, Row, group_by_setting, is_dataset_option
from tercet.reports.figures import (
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
from tercet.reports.options import (
    CHECKPOINT_KEY,
    OptionValue,
    abbreviate_keys,
    find_swept_keys,
    format_label,
    format_value,
    get_sort_key,
    list_distinct_values,
)

type RowsByValues = dict[tuple[OptionValue, ...], Row]
type Series = dict[str, list[Row]]  # the points of each line, by its legend label

_MAX_HEAT_MAP_AXIS_VALUES = 24
_MAX_HEAT_MAP_PAIRS = 28
_COLOR_SCALE = [[0, "#eff6ff"], [0.5, "#93c5fd"], [1, "#1d4ed8"]]


def build_heat_map_chart(comparison: Comparison) -> Chart:
    titles = abbreviate_keys(comparison.swept_keys)
    keys = [
        key
        for key in comparison.swept_keys
        if key != CHECKPOINT_KEY
        and _count_values(comparison.rows, key) <= _MAX_HEAT_MAP_AXIS_VALUES
    ]
    views = {}
    for y_key, x_key in islice(combinations(keys, 2), _MAX_HEAT_MAP_PAIRS):
        cells = _select_best_rows(comparison, [y_key, x_key])
        for metric in (comparison.validation_metric, comparison.test_metric):
            if cells and metric in comparison.metric_names:
                label = f"{metric}: {titles[y_key]} by {titles[x_key]}"
                views[label] = _plot_heat_map(cells, metric, titles[y_key], titles[x_key])
    caption = "Means over seeds."
    if len(comparison.swept_keys) > 2:
        caption += " If other options vary too, a cell shows the best setting by validation."
    return Chart("Heat map", caption, views)


def _plot_heat_map(cells: RowsByValues, metric: str, y_title: str, x_title: str) -> PlotlyObject:
    """The keys of `cells` are (y, x)."""
    y_values = sorted({y for y, _ in cells}, key=get_sort_key)
    x_values = sorted({x for _, x in cells}, key=get_sort_key)
    grid = [[cells.get((y, x)) for x in x_values] for y in y_values]
    trace = {
        "type": "heatmap",
        "z": [[row and row.compute_mean(metric) for row in line] for line in grid],
        "text": [[_format_heat_map_cell(row, metric) for row in line] for line in grid],
        "texttemplate": "%{text}",
        "hovertext": [[escape_plotly(row.label) if row else "" for row in line] for line in grid],
        "hoverinfo": "text+z",
        "hoverongaps": False,
        "colorscale": _COLOR_SCALE,
        "showscale": False,
        "xgap": 2,
        "ygap": 2,
    }
    x_axis = build_category_axis([format_value(value) or "none" for value in x_values], x_title)
    y_axis = build_category_axis([format_value(value) or "none" for value in y_values], y_title)
    return build_figure([trace], x_axis, y_axis)


def _format_heat_map_cell(row: Row | None, metric: str) -> str:
    if row is None or not (statistics := row.compute_statistics(metric)):
        return ""
    std = "" if statistics.std is None else f"<br>± {statistics.std:.2g}"
    return f"{statistics.mean:.4g}{std}"


def build_option_chart(comparison: Comparison) -> Chart:
    views: dict[str, PlotlyObject] = {}
    for x_key in _find_numeric_keys(comparison.rows, comparison.swept_keys):
        other_keys = [key for key in comparison.swept_keys if key != x_key]
        series = _group_into_series(comparison.rows, x_key, other_keys)
        if len(series) > len(ROW_COLORS) and comparison.best_row:
            series = _select_best_series(comparison, x_key, other_keys)
        views |= _plot_series(series, x_key, comparison)
    return Chart("Metric by option", "Mean and standard deviation over seeds.", views)


def _select_best_series(comparison: Comparison, x_key: str, other_keys: list[str]) -> Series:
    """Reduce the many series of a search to one per value of the option with the fewest values.

    Each point is the best setting by validation over the remaining options.
    """
    key = min(other_keys, key=lambda key: _count_values(comparison.rows, key))
    series_keys = [key] if _count_values(comparison.rows, key) <= len(ROW_COLORS) else []
    best_rows = list(_select_best_rows(comparison, [x_key, *series_keys]).values())
    return {
        f"{label if series_keys else 'all'}, best by validation": rows
        for label, rows in _group_into_series(best_rows, x_key, series_keys).items()
    }


def build_data_option_charts(comparisons: Sequence[Comparison]) -> list[Chart]:
    """Plot metrics across comparisons, by an option that changes the data itself.

    An example is the fraction of the labels that training uses.
    """
    groups = defaultdict(list)
    for comparison in comparisons:
        config = comparison.runs[0].config
        dataset = str(config.get("data.name")), str(config.get("data.path"))
        groups[*dataset, comparison.metric].append(comparison)
    caption = "The points of a line have different data, so they are ranked in separate tables."
    return [
        Chart(f"{dataset_name}: metric by data option", caption, _plot_data_options(group))
        for (dataset_name, _, _), group in groups.items()
    ]


def _plot_data_options(comparisons: Sequence[Comparison]) -> dict[str, PlotlyObject]:
    rows = group_by_setting(run for comparison in comparisons for run in comparison.runs)
    swept_keys = find_swept_keys([row.options for row in rows])
    keys_within_comparisons = {key for comparison in comparisons for key in comparison.swept_keys}
    views: dict[str, PlotlyObject] = {}
    for x_key in _find_numeric_keys(rows, swept_keys):
        if is_dataset_option(x_key) and x_key not in keys_within_comparisons:
            other_keys = [key for key in swept_keys if key != x_key]
            series = _group_into_series(rows, x_key, other_keys)
            views |= _plot_series(series, x_key, comparisons[0])
    return views


def _select_best_rows(comparison: Comparison, keys: Sequence[str]) -> RowsByValues:
    """For each combination of values of `keys`, select the only row or the best by validation."""
    groups = defaultdict(list)
    for row in comparison.rows:
        groups[tuple(map(row.options.get, keys))].append(row)
    return {
        values: rows[0]
        for values, rows in groups.items()
        if len(rows) == 1 or rows[0].compute_statistics(comparison.validation_metric)
    }


def _count_values(rows: Sequence[Row], key: str) -> int:
    return len(list_distinct_values((row.options for row in rows), key))


def _find_numeric_keys(rows: Sequence[Row], keys: Sequence[str]) -> list[str]:
    """Return the `keys` with several numeric values, in descending order of their number."""
    counts = {
        key: _count_values([row for row in rows if _has_numeric_value(row, key)], key)
        for key in keys
    }
    return sorted((key for key in keys if counts[key] > 1), key=lambda key: -counts[key])


def _has_numeric_value(row: Row, key: str) -> bool:
    return isinstance(row.options.get(key), int | float)


def _group_into_series(rows: Sequence[Row], x_key: str, series_keys: Sequence[str]) -> Series:
    """Group `rows` by the values of `series_keys`, and sort each group by `x_key`."""
    keys, series = (*series_keys, x_key), defaultdict(list)
    for row in sorted(rows, key=lambda row: [get_sort_key(row.options.get(key)) for key in keys]):
        if _has_numeric_value(row, x_key):
            series[format_label(row.options, series_keys)].append(row)
    return series


def _plot_series(series: Series, x_key: str, comparison: Comparison) -> dict[str, PlotlyObject]:
    """Return one view per metric, or none if no series has two points."""
    if all(len(rows) < 2 for rows in series.values()):
        return {}
    x_title, views = abbreviate_keys([x_key])[x_key], {}
    x_values = [row.options[x_key] for rows in series.values() for row in rows]
    x_axis = build_numeric_axis(x_title, x_values)
    for metric in _list_plotted_metrics(comparison):
        traces = [
            {
                "mode": "lines+markers",
                "name": escape_plotly(label, MAX_LEGEND_LENGTH),
                "x": [row.options[x_key] for row in rows],
                "y": [row.compute_mean(metric) for row in rows],
                "error_y": build_error_bars(row.compute_statistics(metric) for row in rows),
                "line": {"color": get_row_color(series_index)},
                "hoverlabel": {"namelength": -1},
            }
            for series_index, (label, rows) in enumerate(series.items())
        ]
        figure = build_figure(traces, x_axis, build_axis(metric), showlegend=True)
        views[f"{metric} by {x_title}"] = figure
    return views


def _list_plotted_metrics(comparison: Comparison) -> list[str]:
    available_metrics = comparison.metric_names
    metrics = [comparison.validation_metric, comparison.test_metric]
    if not comparison.best_row:  # without a validation metric, no test metric is the primary one
        metrics += [
            name for name in available_metrics if name.startswith("test/") and name.count("/") == 1
        ]
    return [name for name in dict.fromkeys(metrics) if name in available_metrics]
