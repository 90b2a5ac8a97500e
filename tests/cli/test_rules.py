import json
import sys

import polars as pl
import pytest

import tercet
from tercet.common.errors import TercetError
from tests.support import decode_triples, get_demo_facts, make_frame, write_splits, write_tsv

SMALL_MINING = {"length": 2, "effort": 0.01}


@pytest.fixture(scope="module")
def facts_path(tmp_path_factory):
    return write_tsv(tmp_path_factory.mktemp("family") / "facts.tsv", get_demo_facts()[:1500])


@pytest.fixture(scope="module")
def mined_run(facts_path):
    options = {f"rules.{key}": value for key, value in SMALL_MINING.items()}
    return tercet.train(
        facts_path, "rule_only", output=facts_path.with_name("run"), options=options
    )


def train_rule_model(data, output_directory, rules, path=None, **options):
    options |= {"rules.path": path} if path else {}
    return tercet.train(data, "rule_only", output=output_directory, rules=rules, options=options)


def test_rules_from_a_file_or_a_checkpoint_reproduce_the_metrics(
    facts_path, mined_run, run_command, tmp_path
):
    rules_path = tmp_path / "family.rules"
    run_command("mine", facts_path, "rules.length=2", "-o", rules_path, "rules.effort=0.01")
    assert run_command("rules", mined_run.checkpoint) == rules_path.read_text()
    assert (
        tercet.mine(make_frame(get_demo_facts()[:1500]), **SMALL_MINING)
        .table()
        .equals(mined_run.model.rules().table())
    )
    for source, path in (("file", rules_path), ("checkpoint", mined_run.checkpoint)):
        new_run = train_rule_model(facts_path, tmp_path / source, source, path)
        assert new_run.metrics == mined_run.metrics
        assert new_run.model.rules().table().equals(mined_run.model.rules().table())
    lines = run_command(
        "rules", mined_run.checkpoint, "--top", 3, "--format", "anyburl"
    ).splitlines()
    assert [len(line.split("\t")) for line in lines] == [4] * 3


def test_rules_measured_on_held_out_facts_are_refused(facts_path, mined_run, run_command, tmp_path):
    run_command("mine", facts_path, "rules=typed", "--all-facts", "-o", tmp_path / "all.rules")
    mined_run.model.rules().save(tmp_path / "split.rules")
    for source, path, seed in [
        ("file", tmp_path / "all.rules", 0),
        ("file", tmp_path / "split.rules", 1),
        ("checkpoint", mined_run.checkpoint, 1),
    ]:
        with pytest.raises(TercetError, match="would inflate its results"):
            train_rule_model(
                facts_path, tmp_path / "run", source, path, **{"data.split_seed": seed}
            )


def test_checkpoint_rules_are_remapped_and_measured_on_another_graph(mined_run, tmp_path):
    couples = [(f"w{index}", "wife_of", f"h{index}") for index in range(9)]
    inverse_facts = [(husband, "husband_of", wife) for wife, _, husband in couples]
    splits = {
        "train": [*couples, *inverse_facts[:6], ("w0", "adores", "h1")],
        "valid": inverse_facts[6:7],
        "test": inverse_facts[7:],
    }
    new_run = train_rule_model(
        write_splits(tmp_path, splits), tmp_path / "run", "checkpoint", mined_run.checkpoint
    )
    rule = new_run.model.rules().table().filter(rule="husband_of(X, Y) <= wife_of(Y, X)")
    assert rule.select("support", "confidence").row(0) == pytest.approx((6, 6 / 9))
    assert new_run.metrics["test/mrr"] == 1
    (tmp_path / "rules.txt").write_text("wife_of(x,y)==>husband_of(y,x)")
    assert train_rule_model(tmp_path, tmp_path / "dataset_run", "dataset").metrics["test/mrr"] == 1


def test_answers_include_rules_and_their_groundings(facts_path, run_command, tmp_path, monkeypatch):
    rule = "husband_of(X, Y) <= wife_of(Y, X)"
    (tmp_path / "one.rules").write_text(rule)
    training_run = train_rule_model(facts_path, tmp_path / "run", "file", tmp_path / "one.rules")
    graph, model = training_run.model.model.graph, training_run.model
    known = set(decode_triples(graph, graph.train))
    couples = sorted((tail, head) for head, relation, tail in known if relation == "wife_of")
    support = sum((husband, "husband_of", wife) in known for husband, wife in couples)
    husband, wife = couples[0]
    grounding = {"head": wife, "relation": "wife_of", "tail": husband}
    reason = {"rule": rule, "confidence": round(support / len(couples), 4), "support": support}
    triple = {"head": husband, "relation": "husband_of", "tail": wife}
    for missing_part in triple:
        query = {part: name for part, name in triple.items() if part != missing_part}
        first, second = model.predict(**query, top=2, include_known=True)
        assert first.items() >= triple.items()
        assert (first["reasons"], first["note"]) == ([reason | {"facts": [grounding]}], None)
        assert (second["reasons"], second["note"]) == ([], "No rule concludes this answer.")
    table = model.predict_many([("?", "husband_of", wife), (husband, "husband_of", "?")], 1, True)
    assert table["reasons"].to_list() == [first["reasons"]] * 2
    assert "reasons" not in model.predict(**query, reasons=0)[0]
    command = "predict", training_run.checkpoint, "--head", husband, "--relation", "husband_of"
    command += "--top", 2, "--include-known"
    assert json.loads(run_command(*command, "--json"))[0]["reasons"] == first["reasons"]
    cells = [line.split("\t")[-1] for line in run_command(*command).splitlines()]
    assert cells[1].startswith(rule)
    assert cells[1].endswith(f"support {support}] from wife_of({wife}, {husband})")
    assert cells[2] == second["note"]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    lines = run_command(*command).splitlines()
    assert f"probability {first['probability']:.3g}, verdict " in lines[0]
    assert lines[2] == f"        from wife_of({wife}, {husband})"


def test_rules_command_extracts_rules_and_a_curve_from_embeddings(demo_run, run_command, tmp_path):
    curve = tmp_path / "curve.json"
    text = run_command("rules", demo_run.checkpoint, "--curve", curve, "rules.lengths=[1]")
    assert "husband_of(X, Y) <= wife_of(Y, X)" in text
    assert pl.read_json(curve)["in_test"][-1] > 0
    assert len(demo_run.model.rules(method="truth", truest=5)) == 5


def test_invalid_arguments_are_refused_and_overwrite_no_input(
    facts_path, mined_run, run_command, tmp_path
):
    directory = write_splits(tmp_path, {"train": get_demo_facts()[:50]})
    expected_content = facts_path.read_bytes()
    for arguments, message in [
        (["mine", facts_path, "-o", facts_path], "is an input"),
        (["mine", directory, "-o", directory / "train.tsv"], "is an input"),
        (["rules", mined_run.checkpoint, "-o", mined_run.checkpoint], "is an input"),
        (["rules", mined_run.checkpoint, "--curve", facts_path], "is an input"),
        (
            [
                "rerank",
                mined_run.checkpoint,
                "log",
                "--query-vectors",
                facts_path,
                "-o",
                facts_path,
            ],
            "is an input",
        ),
        (["mine", facts_path, "rules.txt"], "takes rules=VALUE"),
        (["mine", facts_path, "rules.length=9"], "rules.length=9"),
        (["mine", facts_path, "rules=file"], "need rules.path"),
        (["mine", "demo", "rules=dataset"], "comes with no rules"),
        (["mine", facts_path, "--top", 0], "at least 1"),
        (["mine", "wn18r"], "Did you mean"),
        (
            ["predict", mined_run.checkpoint, "--head", "male", "--tail", "male", "--reasons", 99],
            "from 0",
        ),
    ]:
        with pytest.raises(SystemExit, match=message):
            run_command(*arguments)
    assert facts_path.read_bytes() == expected_content
