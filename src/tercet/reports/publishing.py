"""Publishes a report on Weights & Biases: its tables, and panels for the runs logged there."""

import importlib.util
import os
import re
from collections.abc import Iterable
from typing import Any

from tercet.common.errors import TercetError
from tercet.reports.comparison import Comparison
from tercet.reports.formats import EXCLUDED_RUNS_TITLE, format_excluded_runs, render_markdown_cells
from tercet.reports.report import Report
from tercet.reports.runs import Run
from tercet.reports.section_table import build_section_table


def publish_report(report: Report, project: str, entity: str | None = None) -> str:
    """Save `report` as a new report of `project`, and return its URL. Never prompts for input."""
    try:
        return _upload_report(report, project, entity)
    except TercetError:
        raise
    except Exception as error:  # the client's exceptions have no narrower common base class
        raise TercetError(f"wandb could not save the report: {error}") from None


def _upload_report(report: Report, project: str, entity: str | None) -> str:
    # wandb reads these on import.
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "true")
    os.environ["WANDB_MODE"] = "online"  # --wandb overrides the mode that is set for runs
    import wandb

    if not wandb.login(prompt=False, verify=False):
        raise TercetError("--wandb needs an API key: run `wandb login` or set WANDB_API_KEY.")
    if not importlib.util.find_spec("wandb_workspaces"):
        raise TercetError(
            "--wandb needs the `wandb-reports` extra: run `pip install '.[wandb-reports]'` in the "
            "Tercet checkout."
        )
    import wandb_workspaces.reports.v2 as wr

    blocks = _build_blocks(report, project)
    title = re.sub(r"[^\w ,.-]", "_", report.title)[:128]  # it becomes part of the URL
    if not (entity := entity or os.environ.get("WANDB_ENTITY") or wandb.Api().default_entity):
        raise TercetError("The wandb account has no default entity: set --wandb-entity.")
    page = wr.Report(project=project, entity=entity, title=title, blocks=blocks, width="fluid")
    return str(page.save().url)


def _build_blocks(report: Report, project: str) -> list[Any]:
    import wandb_workspaces.reports.v2 as wr

    blocks: list[Any] = []
    for section in report.sections:
        table = build_section_table(section)
        blocks += [wr.H2(table.title), wr.P(table.caption)]
        blocks += [wr.MarkdownBlock(render_markdown_cells(table)), *map(wr.P, table.notes)]
        if panel_grid := _build_panel_grid(section.comparison, project):
            blocks.append(panel_grid)
    if report.excluded_runs:
        blocks += [wr.H2(EXCLUDED_RUNS_TITLE), *map(wr.P, format_excluded_runs(report))]
    return blocks


def _build_panel_grid(comparison: Comparison, project: str) -> Any:
    """Return panels for the runs of `comparison` that logged to `project`, or None if none did."""
    import wandb_workspaces.reports.v2 as wr
    from wandb_workspaces.expr import Metric

    runs = [run for run in comparison.runs if run.config.get("logger.project") == project]
    if not (run_ids := _find_wandb_ids(runs)):
        return None
    selection_metrics = sorted(
        {str(metric) for run in runs if (metric := run.summary.protocol.get("selected_by"))}
    )
    epoch_metrics = [*selection_metrics, "train/loss"] if selection_metrics else []
    final_metrics = [
        metric
        for metric in (comparison.validation_metric, comparison.test_metric)
        if metric in comparison.metric_names
    ]
    panels: list[Any] = [
        *(wr.LinePlot(title=metric, x="epoch", y=[metric]) for metric in epoch_metrics),
        *(wr.BarPlot(title=metric, metrics=[metric]) for metric in final_metrics),
        wr.WeavePanelSummaryTable(table_name="per_relation"),
    ]
    runset = wr.Runset(name=comparison.title, filters=[Metric("ID").isin(run_ids)])
    return wr.PanelGrid(runsets=[runset], panels=panels)


def _find_wandb_ids(runs: Iterable[Run]) -> list[str]:
    """Read the ids from the names of the log files that wandb writes in each run directory."""
    paths = (path for run in runs for path in run.directory.glob("wandb/*run-*/run-*.wandb"))
    run_ids = {path.stem.removeprefix("run-") for path in paths}
    return sorted(run_id for run_id in run_ids if re.fullmatch(r"[\w-]+", run_id))
