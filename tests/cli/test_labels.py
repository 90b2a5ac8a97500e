"""Labels in the output of the commands."""

import csv
import json
import re
import sys

import numpy as np
import polars as pl
import pytest

import tercet
from tests.serving import garden
from tests.support import write_tsv

CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
QUERY = "--relation", "grows in", "--tail", "north bed", "--top", 99, "--include-known"


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    model = garden.make_rule_model(garden.make_garden_graph())
    return garden.save_calibrated_model(model, tmp_path_factory.mktemp("labels") / "best.ckpt")


def test_json_and_parquet_keep_labels_exact(checkpoint, run_command, tmp_path):
    text = run_command("predict", checkpoint, *QUERY, "--json")
    assert not CONTROL_CHARACTER.search(text)
    run_command("predict", checkpoint, *QUERY, "-o", tmp_path / "out.parquet")
    for rows in (json.loads(text), pl.read_parquet(tmp_path / "out.parquet").to_dicts()):
        labels = {row["head"]: row["head_label"] for row in rows}
        assert labels == {name: garden.LABELS.get(name) for name in (*garden.PLANTS, "U0")}


@pytest.mark.parametrize(("output_format", "separator"), [("tsv", "\t"), ("csv", ",")])
def test_labels_stay_in_their_cells(output_format, separator, checkpoint, run_command):
    text = run_command("predict", checkpoint, *QUERY, "--format", output_format)
    assert not CONTROL_CHARACTER.search(text)
    lines = text.splitlines()
    rows = {row["head"]: row for row in csv.DictReader(lines, delimiter=separator)}
    assert len(rows) == len(lines) - 1 == len(garden.PLANTS) + 1
    assert rows["P21"]["head_label"] == "a b c\ufffd[2J\ufffd1m"
    assert rows["P22"]["head_label"] == '"quoted'
    assert rows["P20"]["head_label"] == ("'=1+1" if output_format == "csv" else "=1+1")
    assert "from shades [r2](Sage [P4], Plant 8 [P8])" in rows["P8"]["reasons"]


def test_terminal_lines_show_sanitized_labels(checkpoint, run_command, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    text = run_command("predict", checkpoint, *QUERY)
    assert "\ngrows in [r1](Plant 8 [P8], North bed [B0])  score" in f"\n{text}"
    assert "(a b c\ufffd[2J\ufffd1m [P21], " in text and not CONTROL_CHARACTER.search(text)
    assert '(X, "North bed [B0]")' in run_command("rules", checkpoint)
    assert '(X, "B0")' in run_command("rules", checkpoint, "--format", "tercet")


def test_score_and_query_files_accept_labels(checkpoint, run_command, tmp_path):
    triples = write_tsv(tmp_path / "triples.tsv", [("Basil", "grows in", "South bed")])
    header, row = (
        line.split("\t") for line in run_command("score", checkpoint, triples).splitlines()
    )
    assert header[3:6] == ["head_label", "relation_label", "tail_label"]
    assert row[:6] == ["P0", "r1", "B2", "Basil", "grows in", "South bed"]
    queries = write_tsv(tmp_path / "queries.tsv", [("Basil", "shades", "?")])
    text = run_command("predict", checkpoint, "--queries", queries, "--type", "Herb", "--json")
    assert {row["tail"] for row in json.loads(text)} == set(garden.PLANTS[12:18])


def test_export_includes_labels(run_command, tmp_path):
    graph = garden.make_garden_graph()
    model = garden.make_embedding_model(graph)
    checkpoint = garden.save_calibrated_model(model, tmp_path / "best.ckpt")
    for flags, expected in (([], graph.labels), (["--relations"], graph.relation_labels)):
        run_command("export", checkpoint, *flags, "-o", tmp_path / "out.parquet")
        assert (
            pl.read_parquet(tmp_path / "out.parquet")["label"].fill_null("").to_list() == expected
        )
    run_command("export", checkpoint, "-o", tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as archive:
        assert json.loads(archive["metadata.json"])["labels"] == graph.labels
    assert run_command("export", checkpoint).splitlines()[1].split()[0] == "B0"
    with pytest.raises(SystemExit, match="needs a file"):
        run_command("export", checkpoint, "--format", "npz")


def write_garden_files(directory, node_file_name):
    node_rows = [(name, f"Label {name}", "|".join(types)) for name, types in garden.TYPES.items()]
    return (
        write_tsv(directory / "facts.tsv", garden.FACTS),
        write_tsv(directory / node_file_name, [("id", "name", "type"), *node_rows]),
    )


@pytest.mark.parametrize("node_file_name", ["nodes.tsv", "plants.tsv"])
def test_node_table_labels_answers_and_is_protected(node_file_name, run_command, tmp_path):
    facts_path, nodes_path = write_garden_files(tmp_path, node_file_name)
    options = {} if node_file_name == "nodes.tsv" else {"data.nodes": nodes_path}
    run = tercet.train(facts_path, "frequency", output=tmp_path / "run", options=options)
    command = "predict", run.checkpoint, "--head", "label p1", "--relation", "r1"
    rows = json.loads(run_command(*command, "--type", "Bed", "--json"))
    assert {row["tail_label"] for row in rows} == {"Label B0", "Label B2", "Label B3"}
    with pytest.raises(SystemExit, match="is an input"):
        run_command(*command, "-o", nodes_path)


def test_inspect_prints_the_schema(run_command, tmp_path):
    facts_path, nodes_path = write_garden_files(tmp_path, "plants.tsv")
    text = run_command("inspect", facts_path, "--nodes", nodes_path)
    assert "-> Thing (25), Bed (24), Plant (1)" in text
