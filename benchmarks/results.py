"""Add the runs under any RUNS to docs/results/, and regenerate the two results pages from it."""

import argparse
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from benchmarks.result_records import add_runs, load_records
from tercet.config.experiments import list_experiments
from tercet.reports.formats import render_tables_as_markdown
from tercet.reports.metrics import compute_statistics
from tercet.reports.reproduction import (
    build_experiment_rows,
    build_reproduction_tables,
    format_metric_value,
)
from tercet.reports.table import Cell, Column, Table

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
RECORDS_DIRECTORY = DOCS_DIRECTORY / "results"
GENERATED_MARKER = "<!-- `make results` writes all that follows. -->"
REQUIRED_METADATA = ("system", "recipe", "pretrained", "minutes")


class Paper(NamedTuple):
    """A table of the summary page."""

    title: str
    caption: str
    experiment_patterns: list[str]


PAPERS = [
    Paper(
        "Hybrid model",
        "Tercet's own model. Its reference is the best published result found for each dataset, "
        "from a different system.",
        ["hybrid_*"],
    ),
    Paper(
        "Neural tensor network",
        "Socher et al. 2013. The paper's word vectors are pretrained; those of the row "
        '"NTN, word vectors" are not.',
        ["ntn_*wn11", "ntn_*fb13", "slm_*", "bilinear_wn11", "bilinear_fb13", "se_wn11", "se_fb13"],
    ),
    Paper(
        "R-MeN",
        "Nguyen et al. 2020. The references are for the full-size model, which has not been run.",
        ["rmen_wn11", "rmen_fb13", "rmen_small_*", "rmen_search17*"],
    ),
    Paper(
        "DistMult",
        "Yang et al. 2015.",
        [
            f"{model}_{data}"
            for model in ("distmult", "bilinear", "ntn")
            for data in ("wn18", "fb15k")
        ],
    ),
    Paper(
        "ComplEx",
        "Trouillon et al. 2016; Lacroix et al. 2018.",
        ["complex_wn18*", "complex_fb15k*"],
    ),
    Paper(
        "TransE, TransH and TransR",
        "Bordes et al. 2013; Wang et al. 2014; Lin et al. 2015.",
        [f"trans?_{data}" for data in ("wn18", "fb15k", "wn11", "fb13")],
    ),
    Paper(
        "Logic injection",
        "Rocktäschel et al. 2015. Every nyt reference is the model without rules of Riedel et al. "
        "2013, whose judgements were pooled from other systems' answers.",
        ["logic_nyt*", "logic_rules_*"],
    ),
    Paper(
        "KALE",
        "Guo et al. 2016. The reference of KALE-Trip is TransE.",
        ["kale_trip_*", "kale_pre_*", "kale_joint_*"],
    ),
    Paper(
        "Rule-enhanced translation models",
        "Wang et al. 2019. No published value could be verified.",
        ["rule_enhanced_*"],
    ),
    Paper(
        "IterE",
        "Zhang et al. 2019. The references of IterE are without axioms at prediction, and all may "
        "be filtered by the full splits, where these are filtered by the sparse subsets.",
        ["itere_base_*", "itere_wn18*", "itere_fb15k*"],
    ),
    Paper(
        "Neural LP and DRUM",
        "Yang et al. 2017; Sadeghian et al. 2019. Ties get their best rank, as in the papers.",
        ["neural_lp_*", "drum_*"],
    ),
]


def build_paper_table(paper, records):
    """Return a table with one row per system and one column per dataset and metric."""
    cells_by_column, labels = defaultdict(dict), {}
    for experiment in list_experiments(*paper.experiment_patterns):
        column = cells_by_column[experiment.dataset, experiment.metric.removeprefix("test/")]
        for row in build_experiment_rows(experiment, records):
            if row.label in column:
                raise ValueError(f"{paper.title} has two results of {row.label} in one column.")
            column[row.label] = format_summary_cell(row)
            labels[row.label] = Cell.from_value(row.label)
    metrics = {metric for _, metric in cells_by_column}
    caption = paper.caption + (f" Metric: {min(metrics)}." if len(metrics) == 1 else "")
    columns = [
        Column(
            dataset if len(metrics) == 1 else f"{dataset} {metric}",
            [cells.get(label, Cell()) for label in labels],
        )
        for (dataset, metric), cells in cells_by_column.items()
    ]
    return Table(paper.title, caption, [Column("system", list(labels.values())), *columns], [])


def format_summary_cell(row):
    statistics = row.compute_statistics(row.experiment.metric)
    text = format_metric_value(statistics.mean) if statistics else "not run"
    if row.published_value is None:
        return Cell(text)
    return Cell(text, f"({format_metric_value(row.published_value)})")


def build_defaults_table(records):
    """Return the test MRR of each model with default settings, by dataset."""
    groups = defaultdict(list)
    for record in records:
        match = re.fullmatch(r"model=(\S+) data=(\S+)", record.command)
        if match and "test/mrr" in record.metrics:
            groups[match.groups()].append(record)
    models = sorted({model for model, _ in groups})
    datasets = sorted({dataset for _, dataset in groups})
    columns = [
        Column(dataset, [format_default_cell(groups.get((model, dataset), ())) for model in models])
        for dataset in datasets
    ]
    return Table(
        "Default settings",
        "Test MRR with no override other than model and data. One seed, unless stated.",
        [Column("model", list(map(Cell.from_value, models))), *columns],
        [],
    )


def format_default_cell(records):
    if not (statistics := compute_statistics(record.metrics["test/mrr"] for record in records)):
        return Cell()
    annotation = "†" if any(record.rounded for record in records) else ""
    if len(records) > 1:
        annotation += f"({len(records)} seeds)"
    return Cell(format_metric_value(statistics.mean), annotation, statistics.mean)


def render_pages(records):
    """Return the content of each page by its path. The text above the marker is unchanged."""
    experiment_tables = build_reproduction_tables(list_experiments(), records)
    tables_by_path = {
        DOCS_DIRECTORY / "results.md": [build_paper_table(paper, records) for paper in PAPERS],
        DOCS_DIRECTORY / "results-full.md": [*experiment_tables, build_defaults_table(records)],
    }
    pages = {}
    for path, tables in tables_by_path.items():
        introduction = path.read_text("utf-8").partition(GENERATED_MARKER)[0]
        pages[path] = f"{introduction}{GENERATED_MARKER}\n\n{render_tables_as_markdown(tables)}\n"
    return pages


def find_missing_metadata(experiment, records):
    """Return the keys that the `about` section of `experiment` needs and does not have."""
    rows, required_keys = build_experiment_rows(experiment, records), list(REQUIRED_METADATA)
    if any(row.is_worse_than_published for row in rows):
        required_keys.append("cause")
    if any(not row.records for row in rows):
        required_keys.append("not_run")
    return [key for key in required_keys if not getattr(experiment.about, key)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("roots", nargs="*", type=Path, metavar="RUNS")
    if roots := parser.parse_args().roots:
        add_runs(roots, RECORDS_DIRECTORY)
    records = load_records(RECORDS_DIRECTORY)
    for path, content in render_pages(records).items():
        path.write_text(content, "utf-8")
    for experiment in list_experiments():
        if missing_keys := find_missing_metadata(experiment, records):
            print(f"{experiment.name}.yaml lacks about: {', '.join(missing_keys)}")


if __name__ == "__main__":
    main()
