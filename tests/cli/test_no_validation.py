"""A run without validation facts answers, with null probabilities and verdicts."""

import json

import pytest

import tercet
from tercet.cli.main import main
from tercet.serving.errors import UncalibratedWarning
from tests.serving import garden
from tests.support import make_frame, write_tsv

MINING = {"rules.effort": 0.01, "rules.length": 2}
EMBEDDING = {"trainer.max_epochs": 1, "model.dim": 4}


@pytest.mark.parametrize(
    "arguments",
    [
        {"model": "distmult", "options": EMBEDDING},
        {"model": "rule_only", "options": MINING},
        {"model": "distmult", "inject": "pre", "options": EMBEDDING | MINING},
    ],
    ids=["embedding", "rule_only", "inject"],
)
def test_commands_answer_with_null_verdicts_and_one_note(arguments, tmp_path, capfd):
    arguments = arguments | {"options": arguments["options"] | {"data.held_out": 0}}
    run = tercet.train(make_frame(garden.FACTS), output=tmp_path / "run", **arguments)
    facts = write_tsv(tmp_path / "facts.tsv", garden.FACTS[:5])
    for command, *flags in (
        ["predict", "--head", "P0", "--relation", "r1"],
        ["score", str(facts), "--sort"],
    ):
        capfd.readouterr()
        main([command, str(run.checkpoint), *flags, "--json"])
        output = capfd.readouterr()
        rows = json.loads(output.out)
        assert {(row["probability"], row["verdict"]) for row in rows} == {(None, None)}
        scores = [row["score"] for row in rows]
        assert scores == sorted(scores, reverse=command == "predict")
        assert output.err.count("Note:") == 1 and "without validation facts" in output.err
    with pytest.warns(UncalibratedWarning, match="data.held_out"):
        run.model.judge(garden.VALID)
