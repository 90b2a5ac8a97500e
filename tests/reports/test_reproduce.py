"""Experiment presets, `tercet reproduce`, and the generated results pages."""

import re
import signal
from statistics import mean

import pytest

from benchmarks.result_records import add_runs, compose_command, load_records
from benchmarks.results import RECORDS_DIRECTORY, Paper, build_paper_table, render_pages
from tercet.cli.main import main
from tercet.config.experiments import Experiment, ExperimentMetadata, list_experiments
from tercet.reports.formats import render_tables_as_markdown
from tercet.reports.published import get_published_result
from tercet.reports.records import RunRecord
from tercet.reports.reproduction import build_reproduction_tables
from tests.support import (
    ScriptProcess,
    count_saved_epochs,
    load_results,
    make_random_splits,
    write_splits,
)


def parse_table_rows(markdown):
    header, _, *body = (
        [cell.strip() for cell in line.strip("|").split("|")]
        for line in markdown.splitlines()
        if line.startswith("|")
    )
    return [dict(zip(header, cells, strict=True)) for cells in body]


def make_record(val_mrr, test_mrr, seed=0, experiment="x", **options):
    metrics = {"test/mrr": test_mrr} | ({} if val_mrr is None else {"val/mrr": val_mrr})
    command = f"experiment={experiment}"
    return RunRecord(command=command, options=options, seed=seed, commit=None, metrics=metrics)


def render_records(records, sweep_parameters=None, **about):
    metadata = ExperimentMetadata(published="ComplEx", **about)
    experiment = Experiment("x", "wn18rr", metadata, sweep_parameters or {})
    return render_tables_as_markdown(build_reproduction_tables([experiment], records))


def test_results_pages_match_stored_records():
    for path, expected in render_pages(load_records(RECORDS_DIRECTORY)).items():
        assert path.read_text("utf-8") == expected, "run `make results`"


def test_stored_records_refer_to_existing_experiments():
    commands = {record.command for record in load_records(RECORDS_DIRECTORY)}
    unknown_commands = commands - {experiment.override for experiment in list_experiments()}
    assert not [command for command in unknown_commands if command.startswith("experiment=")]


def test_paper_table_has_system_rows_and_dataset_columns():
    paper = Paper("Title", "Caption.", ["complex_wn18rr", "complex_fb15k-237", "distmult_wn18rr"])
    records = [
        make_record(0.5, 0.4, seed=0, experiment="complex_wn18rr"),
        make_record(0.5, 0.5, seed=1, experiment="complex_wn18rr"),
        make_record(0.5, 0.3, experiment="distmult_wn18rr"),
    ]
    assert parse_table_rows(render_tables_as_markdown([build_paper_table(paper, records)])) == [
        {"system": "ComplEx", "wn18rr": "0.450 (0.475)", "fb15k-237": "not run (0.348)"},
        {"system": "DistMult", "wn18rr": "0.300 (0.452)", "fb15k-237": ""},
    ]


def test_published_result_has_the_metric_of_its_experiment():
    for experiment in list_experiments():
        if system := experiment.about.published:
            assert experiment.metric in get_published_result(experiment.dataset, system).metrics


def test_table_shows_difference_and_explains_shortfall_above_tolerance():
    records = [make_record(0.5, 0.46), make_record(0.5, 0.47, seed=1)]
    markdown = render_records(records, cause="Too small.")
    (row,) = parse_table_rows(markdown)
    assert (row["ours"], row["difference"], row["seeds"]) == ("0.465 ± 0.007", "-0.010", "2")
    assert row["published"].startswith("0.475")
    assert "Too small." not in markdown
    assert "Too small." in render_records(records[:1], cause="Too small.")
    assert "The cause is unknown" in render_records(records[:1])
    assert "x: Not run. No data." in render_records([], not_run="No data.")


def test_grid_selects_best_setting_only_by_validation():
    records = [make_record(0.1, 0.9, a=1), make_record(0.2, 0.3, a=2)]
    (row,) = parse_table_rows(render_records(records, {"a": "1,2"}))
    assert (row["ours"], row["system"]) == ("0.300", "(a=2, best of 2 by validation)")
    records = [make_record(None, 0.9, a=1), make_record(None, 0.3, a=2)]
    rows = parse_table_rows(render_records(records, {"a": "1,2"}))
    assert [row["ours"] for row in rows] == ["0.900", "0.300"]


def test_reproduce_without_arguments_lists_all_experiments(capsys):
    main(["reproduce"])
    listing = capsys.readouterr().out
    assert {experiment.name for experiment in list_experiments()} <= set(listing.split())
    assert re.search(r"^ntn_fb13 .* 0\.900 ", listing, re.MULTILINE)
    assert "Socher" in listing


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ntn_fb31"], "Did you mean 'ntn_fb13'"),
        (["ntn_fb13", "seed=4"], "see --seeds"),
        (["ntn_fb13", "--seeds", "0"], "1 or more"),
        (["model.dim=8"], "Name an experiment"),
    ],
)
def test_invalid_argument_is_rejected_before_any_run(arguments, message, tmp_path):
    with pytest.raises(SystemExit, match=message):
        main(["reproduce", *arguments, "-o", str(tmp_path / "output")])
    assert not (tmp_path / "output").exists()


def test_interrupted_reproduction_resumes_and_reports_overrides(tmp_path):
    write_splits(tmp_path / "data", make_random_splits())
    command = [
        *("src/tercet/__main__.py", "reproduce", "distmult_wn18rr", "data.path=data"),
        *(f"data.files.{split}={split}.tsv" for split in ("train", "valid", "test")),
        *("model.dim=8", "negatives.count=8", "trainer.max_epochs=40", "trainer.patience=null"),
        *("--seeds", "2", "-o", "São (1)"),
    ]
    output_directory = tmp_path / "São (1)"
    script = ScriptProcess(*command, cwd=tmp_path)
    script.wait_until(lambda: any(map(count_saved_epochs, output_directory.glob("*/1/last.ckpt"))))
    script.process.kill()
    assert script.wait().returncode == -signal.SIGKILL
    (first_results_path,) = output_directory.glob("*/*/results.json")
    modification_time = first_results_path.stat().st_mtime_ns

    process = ScriptProcess(*command, cwd=tmp_path).wait()
    assert process.returncode == 0, process.stderr
    assert first_results_path.stat().st_mtime_ns == modification_time
    runs = [load_results(path.parent) for path in sorted(output_directory.glob("*/*/results.json"))]
    assert [run["config"]["seed"] for run in runs] == [0, 1]
    assert [bool(run["config"]["resume"]) for run in runs] == [False, True]
    (row,) = parse_table_rows((output_directory / "results.md").read_text("utf-8"))
    mean_mrr = mean(run["metrics"]["test/mrr"] for run in runs)
    assert float(row["difference"]) == pytest.approx(mean_mrr - 0.452, abs=6e-4)
    assert "dim=8" in row["system"] and "other than the published" in row["system"]
    assert f">{row['difference']}</td>" in (output_directory / "report.html").read_text("utf-8")


def test_failed_experiment_does_not_stop_the_next(tmp_path):
    write_splits(tmp_path / "data", make_random_splits())
    process = ScriptProcess(
        *("src/tercet/__main__.py", "reproduce", "complex_wn18rr", "transe_wn18", "--seeds=1"),
        *("data=folder", "data.path=data", "trainer.max_epochs=1"),
        "model.norm=2",  # ComplEx does not have this option
        cwd=tmp_path,
    ).wait()
    assert process.returncode == 1 and "Runs of complex_wn18rr failed" in process.stderr
    assert len(list(tmp_path.glob("outputs/reproduce/transe_wn18-*/0/results.json"))) == 1
    assert "complex_wn18rr: Not run" in (tmp_path / "outputs/reproduce/results.md").read_text()


def test_add_runs_matches_runs_by_command_or_config(make_run, tmp_path):
    def write_run(name, command, options=None):
        return make_run(options, name=name, changes={"config": compose_command(command)})

    write_run("matching", "model=complex data=wn18rr", {"seed": 2})
    write_run("default", "model=transe data=kinship")
    write_run("unmatched", "model=transe data=kinship", {"model.dim": 3})
    directory = write_run("overridden", "experiment=complex_wn18rr", {"model.dim": 3})
    (directory / "command.txt").write_text("python train.py experiment=complex_wn18rr model.dim=3")
    for _ in range(2):
        add_runs([tmp_path / "runs"], tmp_path)
    records = load_records(tmp_path)
    assert [
        (record.command, record.seed, record.options.get("model.dim")) for record in records
    ] == [
        ("model=transe data=kinship", 0, None),
        ("experiment=complex_wn18rr", 0, 3),
        ("experiment=complex_wn18rr", 2, None),
    ]
