"""Tables of measured and published metrics: one table per dataset, one row per experiment."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tercet.config.experiments import PROTOCOLS, Experiment
from tercet.reports.metrics import Statistics, compute_statistics, get_metric_sign
from tercet.reports.options import format_label
from tercet.reports.published import PublishedResult, get_published_result, load_catalog
from tercet.reports.records import RunRecord
from tercet.reports.table import Cell, Column, Table, drop_empty_columns

TOLERANCE = 0.01  # a result that is worse than the published one by more needs `about.cause`
_METRICS_WITHOUT_REFERENCE = ("test/hits@1", "test/accuracy", "test/wmap")
_ADDITIONAL_METRICS = (
    "test/mrr",
    *(f"test/{part}/mrr" for part in ("test-I", "test-II", "model", "embedding", "rules")),
    "test/map",
    "test/ece",
)


@dataclass
class ExperimentRow:
    experiment: Experiment
    records: list[RunRecord]  # the seeds of one setting
    candidate_count: int = 1  # the number of settings from which validation selected this one

    @property
    def published(self) -> PublishedResult | None:
        system = self.experiment.about.published
        return get_published_result(self.experiment.dataset, system) if system else None

    @property
    def citation(self) -> str:
        if not (published := self.published):
            return ""
        is_same_system = published.system == self.experiment.about.system
        return published.source if is_same_system else published.citation

    @property
    def published_metrics(self) -> dict[str, float]:
        return self.published.metrics if self.published else {}

    @property
    def published_value(self) -> float | None:
        return self.published_metrics.get(self.experiment.metric)

    @property
    def difference(self) -> float | None:
        """The measured mean of the experiment's metric minus the published value."""
        statistics = self.compute_statistics(self.experiment.metric)
        if statistics is None or self.published_value is None:
            return None
        return statistics.mean - self.published_value

    @property
    def is_worse_than_published(self) -> bool:
        improvement = get_metric_sign(self.experiment.metric) * (self.difference or 0)
        return round(improvement, 4) < -TOLERANCE

    @property
    def label(self) -> str:
        """The system's name, with the options that are swept or differ from the preset."""
        options = self.records[0].options if self.records else {}
        setting = format_label(options, list(options))
        if self.candidate_count > 1:
            setting += f", best of {self.candidate_count} by validation"
        return self.experiment.about.system + (f" ({setting})" if setting else "")

    def compute_statistics(self, metric: str) -> Statistics | None:
        return compute_statistics(record.metrics.get(metric) for record in self.records)


def build_experiment_rows(
    experiment: Experiment, records: Sequence[RunRecord]
) -> list[ExperimentRow]:
    """Return one row per setting, or only the best row of a grid if all have a validation metric.

    Of several `records` with the same setting and seed, the last one is used.
    """
    settings = defaultdict[frozenset, dict[int, RunRecord]](dict)
    for record in records:
        if record.command == experiment.override:
            settings[frozenset(record.options.items())][record.seed] = record
    rows = [ExperimentRow(experiment, list(by_seed.values())) for by_seed in settings.values()]
    if not rows:
        return [ExperimentRow(experiment, [])]
    metric = experiment.metric.replace("test/", "val/", 1)
    scores = [
        get_metric_sign(metric) * statistics.mean
        for row in rows
        if (statistics := row.compute_statistics(metric))
    ]
    if experiment.sweep_parameters and not experiment.about.each and len(scores) == len(rows):
        best_row = rows[scores.index(max(scores))]
        return [ExperimentRow(experiment, best_row.records, candidate_count=len(rows))]
    return rows


def build_reproduction_tables(
    experiments: Sequence[Experiment], records: Sequence[RunRecord] | None = None
) -> list[Table]:
    """If `records` is None, the tables list the experiments without measured results."""
    rows_by_dataset: dict[str, list[ExperimentRow]] = {name: [] for name in load_catalog()["data"]}
    for experiment in experiments:
        rows = build_experiment_rows(experiment, records or ())
        rows_by_dataset.setdefault(experiment.dataset, []).extend(rows)
    return [
        _build_dataset_table(dataset, rows, has_results=records is not None)
        for dataset, rows in rows_by_dataset.items()
        if rows
    ]


def format_metric_value(value: float) -> str:
    return f"{value:.3f}" if value <= 1 else f"{value:.0f}"


def _build_dataset_table(dataset: str, rows: list[ExperimentRow], has_results: bool) -> Table:
    citations = list(dict.fromkeys(row.citation for row in rows if row.published))
    row_cells = [_build_row_cells(row, citations, has_results) for row in rows]
    columns = [Column(title, [cells[title] for cells in row_cells]) for title in row_cells[0]]
    protocols = (PROTOCOLS[row.experiment.about.protocol] for row in rows)
    sentences = dict.fromkeys(text for protocol in protocols for text in protocol.sentences)
    references = " ".join(f"[{number}] {text}." for number, text in enumerate(citations, 1))
    notes = [references] if references else []
    if has_results:
        notes += _collect_notes(rows)
    return Table(dataset, " ".join(sentences), drop_empty_columns(columns), notes)


def _build_row_cells(
    row: ExperimentRow, citations: list[str], has_results: bool
) -> dict[str, Cell]:
    experiment, about, difference = row.experiment, row.experiment.about, row.difference
    published = Cell("none")
    if (value := row.published_value) is not None:
        reference = f"[{citations.index(row.citation) + 1}]"
        published = Cell(format_metric_value(value), reference, value)
    minutes = Cell()
    if about.minutes:
        minutes = Cell(f"{about.minutes:g}", "GPU" if about.gpu else "", about.minutes)
    return {
        "experiment": Cell.from_value(experiment.name),
        "system": Cell.from_value(row.label),
        "metric": Cell.from_value(experiment.metric.removeprefix("test/")),
        "ours": _format_measured_value(row) if has_results else Cell(),
        "published": published,
        "difference": Cell() if difference is None else Cell(f"{difference:+.3f}", "", difference),
        "seeds": Cell.from_value(len(row.records) or None),
        "recipe": Cell.from_value(about.recipe),
        "pretrained": Cell.from_value(about.pretrained),
        "minutes": minutes,
        "other metrics: ours (published)": Cell.from_value(_format_other_metrics(row)),
    }


def _format_measured_value(row: ExperimentRow) -> Cell:
    if not (statistics := row.compute_statistics(row.experiment.metric)):
        return Cell("not measured" if row.records else "not run")
    annotations = []
    if statistics.std is not None:
        annotations.append(f"± {format_metric_value(statistics.std)}")
    if any(record.rounded for record in row.records):
        annotations.append("†")
    return Cell(format_metric_value(statistics.mean), " ".join(annotations), statistics.mean)


def _format_other_metrics(row: ExperimentRow) -> str:
    """List the other measured metrics that were published, and a fixed set of additional ones."""
    published_metrics = row.published_metrics
    metrics = [*_ADDITIONAL_METRICS, *published_metrics]
    if not published_metrics:
        metrics = [*_METRICS_WITHOUT_REFERENCE, *metrics]
    parts = []
    for metric in dict.fromkeys(metrics):
        if metric != row.experiment.metric and (statistics := row.compute_statistics(metric)):
            text = f"{metric.replace('test/', '', 1)} {format_metric_value(statistics.mean)}"
            if metric in published_metrics:
                text += f" ({format_metric_value(published_metrics[metric])})"
            parts.append(text)
    return ", ".join(parts)


def _collect_notes(rows: list[ExperimentRow]) -> list[str]:
    """Return each distinct note once, prefixed with the experiments to which it applies."""
    names_by_note = defaultdict(list)
    for row in rows:
        for note in _list_row_notes(row):
            names_by_note[note.strip()].append(row.experiment.name)
    return [f"{', '.join(dict.fromkeys(names))}: {note}" for note, names in names_by_note.items()]


def _list_row_notes(row: ExperimentRow) -> list[str]:
    about, notes = row.experiment.about, []
    if not row.records:
        notes.append(f"Not run. {about.not_run or ''}")
    if row.is_worse_than_published:
        cause = about.cause or "The cause is unknown."
        notes.append(f"More than {TOLERANCE} worse than published. {cause}")
    if about.note:
        notes.append(about.note)
    return notes
