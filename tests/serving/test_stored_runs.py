"""Runs that earlier releases wrote must open, predict the same, evaluate and resume."""

import json
import shutil
import tarfile

import pytest

import tercet
from tercet.config.composition import compose_config
from tercet.inject import METHODS
from tercet.models import MODELS
from tercet.pipeline.evaluate import run_evaluation
from tests.stored.write_runs import GRAPH_FILE, STORED_DIRECTORY, compute_outputs
from tests.support import load_results

ARCHIVES = sorted(STORED_DIRECTORY.glob("runs-*/*.tar.xz"))


def get_run_name(archive):
    return archive.name.removesuffix(".tar.xz")


def parametrize_runs(file_name):
    """Run a test on each stored run that contains `file_name`."""
    selected = []
    for path in ARCHIVES:
        with tarfile.open(path) as archive:
            selected += [path] * (file_name in archive.getnames())
    return pytest.mark.parametrize("run_directory", selected, indirect=True, ids=get_run_name)


@pytest.fixture
def run_directory(request, tmp_path):
    shutil.unpack_archive(request.param, tmp_path / "stored")
    return tmp_path / "stored"


def get_data_path(config):
    return STORED_DIRECTORY / config["data"]["path"].rpartition("/")[2]


def assert_same_rows(rows, expected_rows):
    """Rows are matched by their names, because rounding may reorder rows with equal scores."""

    def index_rows(table):
        keys = "head", "relation", "tail", "document"
        return {tuple(row.get(key) for key in keys): row for row in table}

    rows, expected_rows = index_rows(rows), index_rows(expected_rows)
    assert rows.keys() == expected_rows.keys()
    for key, expected in expected_rows.items():
        for column, value in expected.items():
            value = pytest.approx(value, rel=1e-4, abs=1e-4) if isinstance(value, float) else value
            assert rows[key][column] == value, (key, column)


def test_every_model_and_inject_method_has_a_stored_run():
    built_in = {name for name, model in MODELS.items() if model.__module__.startswith("tercet.")}
    expected = built_in | {f"inject-{method}" for method in METHODS}
    assert expected <= set(map(get_run_name, ARCHIVES))


@parametrize_runs("best.ckpt")
def test_stored_run_predicts_the_same(run_directory):
    expected = json.loads((run_directory / "outputs.json").read_text())
    outputs = compute_outputs(tercet.load(run_directory / "best.ckpt"))
    facts = [line.split("\t") for line in (STORED_DIRECTORY / GRAPH_FILE).read_text().splitlines()]
    assert not any(head == tail for head, _, tail in facts)
    for method, expected_rows in expected.items():
        if method.startswith("predict"):
            # The answers of format 2 include the query's own entity, which is no longer proposed.
            expected_rows = [row for row in expected_rows if row["head"] != row["tail"]]
        assert_same_rows(outputs[method], expected_rows)


@parametrize_runs("best.ckpt")
def test_stored_run_evaluates_to_the_same_metrics(run_directory, tmp_path):
    stored = load_results(run_directory)
    defaults = compose_config(["trainer.progress=false", "trainer.accelerator=cpu"])
    options = {key: defaults[key] for key in ("imports", "trainer", "logger", "tasks")} | {
        "checkpoint": run_directory / "best.ckpt",
        "data": {"path": str(get_data_path(stored["config"]))},
        "evaluation": {},
    }
    run_evaluation(options, tmp_path / "evaluated")
    metrics = load_results(tmp_path / "evaluated")["metrics"]
    # An optimistic rank changes if rounding breaks a tie.
    expected = {
        name: value
        for name, value in stored["metrics"].items()
        if name.startswith("test/") and "optimistic" not in name and "tie_share" not in name
    }
    assert "test/mrr" in expected
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=1e-4)


@parametrize_runs("last.ckpt")
def test_stored_run_resumes(run_directory, tmp_path):
    stored = load_results(run_directory)
    config = stored["config"]
    options = config | {
        "resume": run_directory / "last.ckpt",
        "data.path": get_data_path(config),
        "trainer.max_epochs": 3,
    }
    groups = {group: config[group]["name"] for group in ("entities", "loss", "negatives", "inject")}
    run = tercet.train(
        config["data"]["name"],
        config["model"]["name"],
        output=tmp_path / "resumed",
        options=options,
        **groups,
    )
    history = run.results["history"]
    assert history[:2] == stored["history"] and len(history) == 3


@pytest.mark.parametrize("method", ["auto", "truth"])
@parametrize_runs("best.ckpt")
def test_stored_run_gives_rules_or_a_clear_error(run_directory, method):
    try:
        rules = tercet.load(run_directory / "best.ckpt").rules(method=method)
    except tercet.TercetError as error:
        assert method == "auto" and "rules.method=truth" in str(error)
    else:
        assert len(rules.table()) == len(rules)


@parametrize_runs("rules.txt")
def test_stored_rule_file_reads_back_unchanged(run_directory, tmp_path):
    stored_file = run_directory / "rules.txt"
    data_path = get_data_path(load_results(run_directory)["config"])
    tercet.mine(data_path, "file", path=stored_file).save(tmp_path / "rules.txt")
    lines, expected = (p.read_text().splitlines() for p in (tmp_path / "rules.txt", stored_file))
    assert sorted(lines) == sorted(expected)
