"""Grouping, ranking, gaps, baselines and published values in a report."""

import json
import shutil
from itertools import product
from statistics import mean, stdev

import numpy as np
import pytest
from scipy import stats

import tercet
from tercet.data.settings import DataSettings
from tercet.pipeline.preparation import load_dataset
from tercet.reports.published import format_fingerprint, load_catalog
from tercet.reports.report import build_report
from tercet.reports.section_table import build_section_table
from tercet.results.baseline import select_split_hashes
from tercet.results.objective import get_validation_metrics
from tests.support import ROOT, get_benchmark_config, load_results, run_script

OTHER_DATA = {"provenance.data_hashes.train": "0" * 64}
DATASETS = load_catalog()["data"]


def get_column(section, title):
    """Return the texts of the column's cells, or [] if the table has no such column."""
    columns = build_section_table(section).columns
    return [str(cell) for column in columns if column.title == title for cell in column.cells]


@pytest.fixture
def load_report(tmp_path):
    return lambda **arguments: build_report([tmp_path / "runs"], **arguments)


def test_rows_average_seeds_and_are_ranked_by_validation(make_run, load_report):
    val_mrrs = {8: [0.5, 0.7, 0.6], 16: [0.8, 0.4, 0.5]}
    test_mrrs = {8: [0.1, 0.2, 0.6], 16: [0.9, 0.9, 0.9]}
    for dim, seed in product((8, 16), range(3)):
        options = {"model.dim": dim, "seed": seed, "logger.name": f"logger{seed}"}
        make_run(options, val_mrrs[dim][seed], test_mrrs[dim][seed])
    (section,) = load_report().sections
    assert section.comparison.swept_keys == ["model.dim"]
    assert section.ranking_summary == "Best by val/mrr: dim=8."
    expected = [f"{mean(values):.4f} ± {stdev(values):.4f}" for values in test_mrrs.values()]
    assert get_column(section, "test/mrr") == expected
    assert get_column(section, "seeds") == ["3", "3"]


def test_ranking_ignores_test_metrics(make_run, load_report):
    for dim, test_value in ((16, 0.9), (8, 0.1)):
        make_run({"model.dim": dim}, test_mrr=test_value)
        make_run({"model.dim": dim}, changes=OTHER_DATA | {"metrics": {"test/map": test_value}})
    tied, unranked = load_report().sections
    assert get_column(tied, "dim") == get_column(unranked, "dim") == ["8", "16"]
    assert get_column(tied, "#") == ["1", "1"]
    assert unranked.comparison.best_row is None
    assert not get_column(unranked, "#")


def test_lower_mean_rank_is_ranked_first(make_run, load_report):
    for dim, mean_rank in ((8, 30.0), (16, 20.0)):
        make_run({"model.dim": dim}, val_mrr=mean_rank / 100)
        make_run({"model.dim": dim}, changes=OTHER_DATA | {"metrics": {"val/mr": mean_rank}})
    assert load_report(metric="val/mr").sections[1].ranking_summary == "Best by val/mr: dim=16."


@pytest.mark.parametrize(
    "changes",
    [
        OTHER_DATA,
        {"provenance.data_hashes.test": "1" * 64},
        {"protocol.ties": "optimistic"},
        {"protocol.dropped_triples": 5},
        {"protocol.fitted_on.thresholds": "test"},
        {"protocol.unknown_key": True},
    ],
)
def test_different_data_or_protocol_creates_separate_comparison(make_run, load_report, changes):
    make_run({"model.dim": 8})
    make_run({"model.dim": 16}, changes=changes)
    first, second = (section.comparison for section in load_report().sections)
    assert len(first.rows) == len(second.rows) == 1
    assert first.title != second.title


def test_real_runs_are_ranked_together_and_reevaluation_is_excluded(
    demo_run, tmp_path, load_report
):
    shutil.copytree(demo_run.checkpoint.parent, tmp_path / "runs/complex")
    frequency_run = tercet.train("demo", "frequency", output=tmp_path / "runs/frequency")
    rule_run = tercet.train("demo", "rule_only", output=tmp_path / "runs/rules")
    output_override = f"hydra.run.dir={tmp_path}/runs/evaluation"
    run_script("evaluate.py", f"checkpoint={demo_run.checkpoint}", output_override)
    report = load_report()
    (section,) = report.sections
    assert get_column(section, "model") == ["rule_only", "complex", "frequency"]
    assert get_column(section, "frequency") == [f"{frequency_run.metrics['test/mrr']:.4f}"] * 3
    gap = section.gaps[section.comparison.rows[1]]
    assert gap.low < gap.value < gap.high < 0
    assert gap.value == pytest.approx(demo_run.metrics["test/mrr"] - rule_run.metrics["test/mrr"])
    assert [run.name for run in report.excluded_runs] == ["evaluation"]


def test_gap_interval_matches_paired_t_test(make_run, load_report):
    generator = np.random.default_rng(1)
    first_outcomes = generator.uniform(0.1, 0.9, 500)
    second_outcomes = first_outcomes + generator.normal(-0.01, 0.03, 500)
    make_run({"model.dim": 8}, val_mrr=0.9, outcomes=first_outcomes)
    second_directory = make_run({"model.dim": 16}, outcomes=second_outcomes)
    (gap,) = load_report().sections[0].gaps.values()
    expected = stats.ttest_rel(second_outcomes, first_outcomes).confidence_interval()
    assert (gap.low, gap.high) == pytest.approx(tuple(expected), abs=3e-4)
    (reverse_gap,) = load_report(reference_directory=second_directory).sections[0].gaps.values()
    assert reverse_gap == pytest.approx((-gap.value, -gap.high, -gap.low))


def test_gap_interval_includes_variance_over_seeds(make_run, load_report):
    outcomes = np.linspace(0.3, 0.6, 200)
    make_run({"model.dim": 8}, val_mrr=0.9, outcomes=outcomes)
    for seed, offset in enumerate((-0.1, -0.05, 0.1)):
        make_run({"model.dim": 16, "seed": seed}, outcomes=outcomes + offset)
    (gap,) = load_report().sections[0].gaps.values()
    assert gap.low < -0.05 and gap.high > 0.04


def test_runs_without_valid_results_are_excluded_with_reasons(make_run, load_report, tmp_path):
    make_run(name="valid")
    make_run(name="later", changes={"format": 2})
    make_run(name="nan", test_mrr=float("nan"))
    files = {
        "truncated/results.json": '{"format": 1, "con',
        "stopped/last.ckpt": "",
        "failed/job.json": '{"label": "model.dim=0"}',
        "failed/error.txt": "dim must be positive\n",
    }
    for name, content in files.items():
        (tmp_path / "runs" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "runs" / name).write_text(content)
    (tmp_path / "runs/valid/loop").symlink_to(tmp_path / "runs")
    report = load_report()
    assert [run.name for run in report.sections[0].comparison.runs] == ["valid"]
    reasons = dict(report.excluded_runs)
    assert reasons.keys() == {"truncated", "failed (model.dim=0)", "later", "nan", "stopped"}
    assert reasons["failed (model.dim=0)"] == "failed: dim must be positive"
    assert "later version" in reasons["later"]
    assert "resume" in reasons["stopped"]


def test_report_reads_stored_run_of_format_1(monkeypatch):
    monkeypatch.chdir(ROOT)
    run_directory = ROOT / "tests/stored/format-1"
    (section,) = build_report([run_directory]).sections
    expected = load_results(run_directory)["metrics"]["test/mrr"]
    assert get_column(section, "test/mrr") == [f"{expected:.4f}"]


def test_missing_baseline_is_computed(make_run, load_report, monkeypatch, tmp_path):
    monkeypatch.setenv("TERCET_CACHE", str(tmp_path / "empty"))
    run_directory = make_run()
    results = load_results(run_directory)
    expected = results.pop("baseline")["metrics"]["test/mrr"]
    (run_directory / "results.json").write_text(json.dumps(results))
    assert get_column(load_report().sections[0], "frequency") == [f"{expected:.4f}"]


def test_published_value_requires_same_data_protocol_and_model(make_run, load_report):
    digests = DATASETS["wn18rr"]["hashes"][0].split("-")
    hashes = {"provenance.data_hashes": dict(zip(("test", "train", "valid"), digests, strict=True))}
    make_run({"data.name": "folder"}, changes=hashes)
    make_run({"data.name": "folder", "model._target_": "lab.Model"}, val_mrr=0.1, changes=hashes)
    make_run({"data.name": "wn18rr"})
    make_run({"data.name": "wn18rr"}, changes=hashes | {"protocol.dropped_triples": 210})
    columns = [get_column(section, "published") for section in load_report().sections]
    assert columns == [["0.475 [1]", ""], [], []]


@pytest.mark.parametrize("name", [name for name in DATASETS if "hashes" in DATASETS[name]])
def test_catalog_hashes_match_benchmark_data(name):
    graph = load_dataset(DataSettings.parse(get_benchmark_config(name)))
    assert format_fingerprint(select_split_hashes(graph.hashes)) in DATASETS[name]["hashes"]


def test_run_of_earlier_release_is_ranked_by_its_selection_metric(make_run, load_report):
    make_run({"model.dim": 8}, val_mrr=0.5)
    history = [{"epoch": 1, "select/mrr": 0.4}, {"epoch": 2, "select/mrr": 0.3}]
    path = make_run({"model.dim": 16}, val_mrr=0.6, changes={"history": history}) / "results.json"
    results = json.loads(path.read_text())
    for key in ("validation_filter", "validation_candidates", "split_method", "budget_cuts"):
        del results["protocol"][key]
    path.write_text(json.dumps(results))
    (section,) = load_report().sections
    assert section.ranking_summary == "Best by val/mrr: dim=8."
    assert "An earlier release wrote 1 of these runs" in section.notes[0]
    assert get_validation_metrics(results)["val/mrr"] == 0.4
