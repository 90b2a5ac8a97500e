import csv
import json
import subprocess
import sys
from functools import partial
from urllib.parse import unquote

import polars as pl
import pytest
import torch

import tercet
from tercet.graph.id_mapping import COLUMNS
from tercet.readers import ReaderContext, read_triples
from tests.support import make_frame, make_random_splits, write_splits, write_tsv

NAMES = [
    "NA",
    "null",
    "007",
    "7",
    '"a',
    "São Paulo",
    "=1+1",
    "-x",
    "@a;=b",
    "50% ${x}",
    "'q",
    "<b>",
]
RELATIONS = ["x", "x_inverse"]
FACTS = [
    (head, RELATIONS[(head_id + tail_id) % 2], tail)
    for head_id, head in enumerate(NAMES)
    for tail_id, tail in enumerate(NAMES)
]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """A checkpoint that was moved out of its run directory, and whose data was deleted."""
    directory = tmp_path_factory.mktemp("special_names")
    data = write_tsv(directory / "facts.tsv", FACTS)
    options = {"trainer.max_epochs": 2, "model.reciprocal": True, "model.dim": 4}
    run = tercet.train(data, "distmult", output=directory / "run", options=options)
    data.unlink()
    return run.checkpoint.rename(directory / "moved.ckpt")


@pytest.mark.parametrize("name", NAMES)
def test_predict_accepts_and_preserves_special_names(name, checkpoint, run_command):
    query = ["--tail", name, "--relation", "x_inverse"]
    arguments = ["predict", checkpoint, *query, "--top", 99, "--json"]
    all_answers, new_answers = (
        json.loads(run_command(*arguments, "--include-known")),
        json.loads(run_command(*arguments)),
    )
    # x_inverse has no self-loop, so the query's anchor is not an answer.
    assert sorted(answer["head"] for answer in all_answers) == sorted(set(NAMES) - {name})
    for answer in all_answers:
        assert list(answer) == [*COLUMNS, "score", "probability", "verdict", "known"]
        assert answer["known"] == ((answer["head"], "x_inverse", name) in FACTS)
    assert new_answers == [answer for answer in all_answers if not answer["known"]]


def test_predict_answers_a_query_file(checkpoint, run_command, tmp_path):
    queries = write_tsv(
        tmp_path / "q.tsv", [("007", "x", "?"), ("", "x", "7"), ("NA", "", "null"), ("7", "x", "")]
    )
    rows = json.loads(
        run_command(
            "predict", checkpoint, "--queries", queries, "--top", 2, "--include-known", "--json"
        )
    )
    assert [row["query"] for row in rows] == [1, 1, 2, 2, 3, 3, 4, 4]
    assert {row["relation"] for row in rows[4:6]} == set(RELATIONS)


def test_score_keeps_order_and_names_in_every_format(checkpoint, run_command, tmp_path):
    facts = write_tsv(tmp_path / "facts.tsv", FACTS)
    header, *rows = (
        line.split("\t") for line in run_command("score", checkpoint, facts).splitlines()
    )
    assert header == ["head", "relation", "tail", "score", "probability", "verdict"]
    assert [tuple(row[:3]) for row in rows] == FACTS
    assert [float(row[3]) for row in rows] == pytest.approx(tercet.load(checkpoint).score(FACTS))
    for suffix, read in {"json": pl.read_json, "parquet": pl.read_parquet}.items():
        run_command("score", checkpoint, facts, "-o", tmp_path / f"out.{suffix}")
        assert [row[:3] for row in read(tmp_path / f"out.{suffix}").rows()] == FACTS
    probabilities = [
        row["probability"]
        for row in json.loads(run_command("score", checkpoint, facts, "--sort", "--json"))
    ]
    assert probabilities == sorted(float(row[4]) for row in rows)


@pytest.mark.parametrize("suffix", ["tsv", "csv", "json", "parquet"])
def test_predict_and_score_write_the_same_verdicts(suffix, checkpoint, run_command, tmp_path):
    read_table = {
        "tsv": partial(pl.read_csv, separator="\t", quote_char=None),
        "csv": pl.read_csv,
        "json": pl.read_json,
        "parquet": pl.read_parquet,
    }[suffix]
    query = ["--relation", "x", "--tail", "NA", "--include-known"]
    run_command("predict", checkpoint, *query, "-o", tmp_path / f"answers.{suffix}")
    answers = pl.DataFrame(json.loads(run_command("predict", checkpoint, *query, "--json")))
    answers.select(COLUMNS).write_parquet(triples_path := tmp_path / "triples.parquet")
    run_command("score", checkpoint, triples_path, "-o", tmp_path / f"scores.{suffix}")
    predicted, scored = (
        read_table(tmp_path / f"{name}.{suffix}").select("probability", "verdict")
        for name in ("answers", "scores")
    )
    assert len(predicted) == 10 and predicted.equals(scored)


def test_csv_output_escapes_spreadsheet_formulas(checkpoint, run_command, tmp_path):
    run_command(
        "score", checkpoint, write_tsv(tmp_path / "facts.tsv", FACTS), "-o", tmp_path / "out.csv"
    )
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as lines:
        rows = list(csv.DictReader(lines))
    assert not any(row[column][0] in "=+-@" for row in rows for column in ("head", "tail"))
    assert [row["tail"].removeprefix("'") for row in rows] == [tail for _, _, tail in FACTS]


def test_tsv_output_preserves_tabs_and_newlines_in_names(run_command, tmp_path):
    facts = [
        (head.replace("_", "\t"), relation, tail.replace("_", '\n"'))
        for head, relation, tail in make_random_splits()["train"]
    ]
    make_frame(facts).write_parquet(tmp_path / "facts.parquet")
    training_run = tercet.train(tmp_path / "facts.parquet", "frequency", output=tmp_path)
    run_command(
        "score", training_run.checkpoint, tmp_path / "facts.parquet", "-o", tmp_path / "out.tsv"
    )
    assert (
        read_triples(tmp_path / "out.tsv", ReaderContext())
        .select("head", "relation", "tail")
        .rows()
        == facts
    )


def test_exported_vectors_reproduce_the_scores(checkpoint, run_command, tmp_path):
    run_command("export", checkpoint, "-o", tmp_path / "entities.parquet")
    entities = {
        name: torch.tensor(vector)
        for name, vector in pl.read_parquet(tmp_path / "entities.parquet").rows()
    }

    def export_word2vec(*flags):
        counts, *lines = (
            line.split() for line in run_command("export", checkpoint, *flags).splitlines()
        )
        assert counts == [str(len(lines)), "4"]
        return {unquote(name): torch.tensor(list(map(float, values))) for name, *values in lines}

    torch.testing.assert_close(export_word2vec(), entities, rtol=0, atol=0)
    relations = export_word2vec("--relations")
    assert list(relations) == RELATIONS
    scores = [
        float((entities[head] * relations[relation] * entities[tail]).sum())
        for head, relation, tail in FACTS
    ]
    assert scores == pytest.approx(tercet.load(checkpoint).score(FACTS), abs=1e-6)


def test_inspect_accepts_a_directory_a_file_and_a_benchmark(run_command, tmp_path):
    splits = make_random_splits()
    write_splits(tmp_path, splits | {"test": splits["test"] + splits["train"][:3]})
    assert json.loads(run_command("inspect", tmp_path, "--json"))["test"]["facts_in_train"] == 3
    assert run_command("inspect", tmp_path / "valid.tsv").split()[:1] == ["entities"]
    assert "relations" in run_command("inspect", "demo")


def test_invalid_arguments_exit_with_a_message(checkpoint, run_command, tmp_path):
    facts = write_tsv(tmp_path / "facts.tsv", [("nobody", "x", "7"), ("Sao Paulo", "x", "7")])
    wide = write_tsv(tmp_path / "wide.tsv", [(*FACTS[0], "a", "b")])
    for arguments, message in [
        (["predict", checkpoint, "--head", "7"], "Give two of"),
        (["predict", checkpoint, "--head", "7", "--relation", "x", "--top", "0"], "at least 1"),
        (
            ["score", checkpoint, facts],
            "facts.tsv, line 2: Unknown entity 'Sao Paulo'. Did you mean 'São Paulo'",
        ),
        (["score", checkpoint, wide], "--columns 1,2,3"),
        (["score", checkpoint, facts, "-o", facts], "is an input"),
        (["score", checkpoint, tmp_path / "absent.tsv"], "No such file"),
        (["export", facts], "not a Tercet checkpoint"),
        (["inspect", "fb14"], "Did you mean 'fb1"),
    ]:
        with pytest.raises(SystemExit, match=message):
            run_command(*arguments)


@pytest.mark.parametrize(
    ("command", "expected_option"),
    [("", "predict"), ("score", "--sort"), ("train", "sme_bilinear")],
)
def test_help_lists_options_without_importing_torch(command, expected_option):
    arguments = [sys.executable, "-X", "importtime", "-m", "tercet", *command.split(), "--help"]
    process = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert expected_option in process.stdout
    assert "torch" not in process.stderr
