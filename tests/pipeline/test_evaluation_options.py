"""Another test file, restricted ranking, fact weights and runs without validation."""

import polars as pl
import pytest

import tercet
from tests.support import (
    get_demo_facts,
    load_results,
    make_frame,
    make_random_splits,
    run_script,
    write_splits,
    write_tsv,
)

SPLITS = make_random_splits()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    data = write_splits(directory / "data", SPLITS)
    return tercet.train(
        data, output=directory, trainer={"max_epochs": 2}, tasks=["link", "relation"]
    )


def evaluate(run, directory, *overrides, check=True):
    arguments = f"checkpoint={run.checkpoint}", f"hydra.run.dir={directory}", *overrides
    return run_script("evaluate.py", *arguments, check=check)


def test_test_file_with_one_relation_equals_restriction_to_it(run, tmp_path):
    path = write_tsv(tmp_path / "r1.tsv", [fact for fact in SPLITS["test"] if fact[1] == "r1"])
    evaluate(run, tmp_path / "file", f"test_path={path}")
    evaluate(run, tmp_path / "restricted", "evaluation.relations=[r1]")
    by_file, restricted = (load_results(tmp_path / name) for name in ("file", "restricted"))
    expected = pytest.approx(run.results["per_relation"]["r1"]["test/mrr"])
    assert by_file["metrics"]["test/mrr"] == expected == restricted["metrics"]["test/mrr"]
    assert by_file["protocol"]["test_file"] == str(path)
    assert restricted["protocol"]["relations"] == ["r1"]
    assert restricted["metrics"]["test/relation/mrr"] == run.metrics["test/relation/mrr"]
    expected = pytest.approx(run.results["baseline"]["per_relation"]["r1"]["test/mrr"])
    assert [r["baseline"]["metrics"]["test/mrr"] for r in (by_file, restricted)] == [expected] * 2


@pytest.mark.parametrize(
    ("row", "message"),
    [(SPLITS["train"][0], "overlap the run's training split"), (("x", "r1", "y"), "head 'x'")],
)
def test_test_file_with_training_fact_or_unknown_name_is_refused(row, message, run, tmp_path):
    path = write_tsv(tmp_path / "test.tsv", [*SPLITS["test"], row])
    process = evaluate(run, tmp_path / "out", f"test_path={path}", check=False)
    assert process.returncode and message in process.stderr


def test_heavier_facts_get_higher_scores(tmp_path):
    facts = make_frame(SPLITS["train"]).with_row_index()
    gaps = []
    for parity in (0, 1):
        weights = pl.when(pl.col("index") % 2 == parity).then(1.0).otherwise(0.02)
        frames = {
            "train": facts.with_columns(weight=weights).drop("index"),
            "valid": make_frame(SPLITS["valid"]),
        }
        output = tmp_path / str(parity)
        tercet.train(frames, output=output, trainer={"max_epochs": 10, "patience": None})
        scores = tercet.load(output / "last.ckpt").score(SPLITS["train"])
        gaps.append(sum(scores[::2]) - sum(scores[1::2]))
    assert gaps[0] > 0.2 * len(facts) and gaps[1] < -0.2 * len(facts)


@pytest.mark.parametrize("model", ["complex", "rule_only", "drum"])
def test_held_out_zero_trains_on_every_fact(model, tmp_path):
    options = {"data.held_out": 0, "trainer.max_epochs": 2}
    run = tercet.train("demo", model, output=tmp_path, options=options)
    assert len(run.model.model.graph.train) == len(get_demo_facts())
    assert run.metrics == {} and run.results["protocol"]["selected_by"] is None
    head, relation, _ = get_demo_facts()[0]
    assert len(run.model.predict(head=head, relation=relation, top=3)) == 3


def test_hybrid_needs_validation_facts(tmp_path):
    with pytest.raises(tercet.TercetError, match=r"data\.held_out above 0"):
        tercet.train("demo", "hybrid", output=tmp_path, options={"data.held_out": 0})
