"""Notes on the files, columns and relations that a run does not use or measure."""

import polars as pl

from tercet.data.loading import load_graph
from tercet.data.settings import DataSettings
from tercet.graph.index import TripleIndex
from tercet.graph.inspection import collect_warnings
from tercet.readers import Format, ReaderContext, read_frame
from tercet.search.reader import read_clicks
from tests.support import make_frame, make_graph, make_random_splits, write_splits, write_tsv

SPLITS = make_random_splits()


def load_notes(path):
    return load_graph(DataSettings(path=str(path))).notes


def test_data_files_without_a_role_are_noted(tmp_path):
    write_splits(tmp_path, SPLITS)
    for name in ("README.txt", "rules.txt", "plot.png", ".hidden.csv"):
        write_tsv(tmp_path / name, [])
    assert load_notes(tmp_path) == []
    for name in ("train_2.tsv", "extra.csv.gz"):
        write_tsv(tmp_path / name, [])
    (note,) = load_notes(tmp_path)
    assert note.endswith(": extra.csv.gz, train_2.tsv.")


def test_data_files_beside_a_single_file_are_noted(tmp_path):
    path = write_tsv(tmp_path / "train.tsv", SPLITS["train"])
    assert not any("Ignored" in note for note in load_notes(path))
    write_splits(tmp_path, SPLITS)
    assert load_notes(path)[0] == (
        f"Ignored data files beside {path}: test.tsv, valid.tsv. "
        "To use split files, give the path of their directory."
    )


def test_ignored_columns_are_noted_unless_the_user_chose_the_columns():
    table = make_frame(SPLITS["test"]).with_columns(weight=0.5, label=1, comment=pl.lit(""))
    read_frame(table, "facts", context := ReaderContext())
    assert context.notes == ["facts: ignored the column 'weight'."]
    read_frame(table, "facts", context := ReaderContext(Format(columns=[1, 2, 3])))
    assert context.notes == []


def test_ignored_columns_of_a_click_log_are_noted():
    row = {"query": "q", "user": "u", "document": "d", "Clicked": 1, "dwell": 3, "device": "tv"}
    read_clicks(pl.DataFrame([row]), context := ReaderContext())
    assert context.notes == ["The DataFrame: ignored the columns 'dwell', 'device'."]


def test_relations_without_held_out_facts_are_noted():
    def list_warnings(splits):
        graph = make_graph(splits)
        return collect_warnings(
            graph, TripleIndex(graph.train, len(graph.entities), len(graph.relations))
        )

    assert not any("relations have no" in note for note in list_warnings(SPLITS))
    train = [*SPLITS["train"], ("a0_b0", "wrote", "a1_b0")]
    valid = [*SPLITS["valid"], ("a0_b0", "wrote", "a2_b0")]
    notes = list_warnings(SPLITS | {"train": train, "valid": valid})
    assert [note for note in notes if "relations have no" in note] == [
        "1 of 4 relations have no test fact, so the test metrics do not measure them: 'wrote'."
    ]
