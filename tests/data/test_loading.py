import gzip

import pytest

from tercet.common.errors import TercetError
from tercet.data.loading import load_graph
from tercet.data.settings import DataSettings
from tests.support import (
    decode_triples,
    get_demo_facts,
    make_graph,
    make_random_splits,
    write_splits,
    write_tsv,
)

SPLITS = make_random_splits()
HASHES = make_graph(SPLITS).hashes


def load_path(path, **options):
    return load_graph(DataSettings(path=str(path), **options), descriptions=True)


def write_openke(directory):
    graph = make_graph(SPLITS)
    for kind, names in {"entity": graph.entities, "relation": graph.relations}.items():
        write_tsv(
            directory / f"{kind}2id.txt", [[len(names)], *zip(names, range(99), strict=False)]
        )
    for split in SPLITS:
        lines = [[f"{h} {t} {r}"] for h, r, t in graph.get_facts(split).tolist()]
        write_tsv(directory / f"{split}2id.txt", [[len(lines)], *lines])


def test_directory_with_mixed_file_names_and_compression(tmp_path):
    write_tsv(tmp_path / "Train.TSV", SPLITS["train"])
    write_tsv(tmp_path / "dev.txt", SPLITS["valid"])
    lines = "".join(",".join(fact) + "\n" for fact in SPLITS["test"])
    (tmp_path / "test.csv.gz").write_bytes(gzip.compress(lines.encode()))
    assert load_path(tmp_path).hashes == HASHES


def test_neural_lp_facts_file_is_training_data(tmp_path):
    write_splits(tmp_path, SPLITS | {"facts": SPLITS["train"][:50], "train": SPLITS["train"][50:]})
    assert load_path(tmp_path).hashes == HASHES


def test_openke_ids_are_decoded_and_validated(tmp_path):
    write_openke(tmp_path)
    assert load_path(tmp_path).hashes == HASHES
    write_tsv(tmp_path / "test2id.txt", [["0 1 0"], ["0 1 3"]])
    with pytest.raises(TercetError, match=r"test2id.txt, line 2: the id 3 is not in .*relation2id"):
        load_path(tmp_path)
    write_tsv(tmp_path / "test2id.txt", [[2], ["0 1 0"]])
    with pytest.raises(TercetError, match="declares 2 rows, but 1 follow"):
        load_path(tmp_path)


def test_labelled_negatives_in_a_column_or_a_file_are_never_facts(tmp_path):
    false_triples = [("a0_b0", "r0", "nobody")]
    labelled = [(*fact, 1) for fact in SPLITS["valid"]] + [
        (*triple, -1) for triple in false_triples
    ]
    column = load_path(write_splits(tmp_path / "column", SPLITS | {"valid": labelled}))
    file = load_path(write_splits(tmp_path / "file", SPLITS | {"valid_negatives": false_triples}))
    assert column.hashes == file.hashes
    assert decode_triples(file, file.valid_negatives) == false_triples
    assert sorted(decode_triples(column, column.valid)) == sorted(SPLITS["valid"])


def test_false_training_rows_change_no_name_or_hash(tmp_path):
    train = [(*fact, "true") for fact in SPLITS["train"]] + [("x", "r0", "y", "false")]
    graph = load_path(write_splits(tmp_path, SPLITS | {"train": train}))
    assert graph.hashes == HASHES
    assert graph.notes == ["1 training rows are labelled false."]


def test_missing_splits_come_from_train(tmp_path):
    one_file = load_path(write_tsv(tmp_path / "all.tsv", SPLITS["train"]))
    assert one_file.holdout_splits == ("valid", "test")
    assert sorted(decode_triples(one_file, one_file.get_facts_up_to_split("test"))) == sorted(
        SPLITS["train"]
    )
    assert [len(one_file.valid), len(one_file.test)] == pytest.approx([10, 10], abs=9)  # 3 sigma
    graph = load_path(write_splits(tmp_path, {split: SPLITS[split] for split in ("train", "test")}))
    assert graph.holdout_splits == ("valid",)
    assert sorted(decode_triples(graph, graph.test)) == sorted(SPLITS["test"])


def test_unknown_header_is_not_read_as_a_fact(tmp_path):
    header = ("drug", "effect", "gene")
    write_splits(tmp_path, {split: [header, *facts] for split, facts in SPLITS.items()})
    with pytest.raises(TercetError, match=r"line 1: .* data\.header=true"):
        load_path(tmp_path)
    assert load_path(tmp_path, header=True).hashes == HASHES
    assert "drug" in load_path(tmp_path, header=False).entities


def test_descriptions_are_aligned_with_entities(tmp_path):
    write_tsv(write_splits(tmp_path, SPLITS) / "descriptions.tsv", [("a0_b1", "a\tsecond one")])
    assert load_path(tmp_path).descriptions[:3] == ["", "a\tsecond one", ""]


def test_missing_or_ambiguous_directory_is_rejected(tmp_path):
    with pytest.raises(TercetError, match="no file or directory"):
        load_path(tmp_path / "absent")
    with pytest.raises(TercetError, match="no train file"):
        load_path(tmp_path)
    write_tsv(write_splits(tmp_path, SPLITS) / "train.csv", SPLITS["test"])
    with pytest.raises(TercetError, match=r"train\.csv and train\.tsv"):
        load_path(tmp_path)


def test_demo_graph_satisfies_kinship_rules():
    pairs = {}
    for head, relation, tail in get_demo_facts():
        pairs.setdefault(relation, set()).add((head, tail))
    parent = pairs["mother_of"] | pairs["father_of"]

    def compose_with_parent(relation):
        return {(a, c) for a, b in pairs[relation] for other, c in parent if other == b}

    assert {(b, a) for a, b in parent} == pairs["son_of"] | pairs["daughter_of"]
    assert {(b, a) for a, b in pairs["wife_of"]} == pairs["husband_of"]
    assert compose_with_parent("father_of") == pairs["grandfather_of"]
    assert compose_with_parent("sister_of") == pairs["aunt_of"]
    assert compose_with_parent("wife_of") == pairs["mother_of"]


def test_zero_held_out_trains_on_every_fact(tmp_path):
    path = write_tsv(tmp_path / "all.tsv", SPLITS["train"] * 2)
    graph = load_path(path, held_out=0)
    assert sorted(decode_triples(graph, graph.train)) == sorted(SPLITS["train"])
    assert (len(graph.valid), len(graph.test), graph.holdout_splits) == (0, 0, ())
    with pytest.raises(TercetError, match="unseen_share needs test facts"):
        load_path(path, held_out=0, unseen_share=0.5)


def test_folds_are_disjoint_and_balanced(tmp_path):
    facts = make_random_splits(entities=300, facts=3600)["train"]
    path = write_tsv(tmp_path / "all.tsv", facts)
    graphs = [load_path(path, folds=3, fold=fold) for fold in range(3)]
    for graph in graphs:
        assert sorted(decode_triples(graph, graph.get_facts_up_to_split("test"))) == sorted(facts)
        assert len(graph.train[:, ::2].unique()) == len(graph.entities)
        assert len(graph.valid) == pytest.approx(100, abs=30)  # 3 sigma
    folds = [set(decode_triples(graph, graph.test)) for graph in graphs]
    tested_count = len(set().union(*folds))
    assert sum(map(len, folds)) == tested_count >= len(facts) - 303
    assert [*map(len, folds)] == pytest.approx([tested_count / 3] * 3, abs=75)  # 3 sigma
    assert not len(load_path(path, folds=3, held_out=0).valid)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fold": 1}, "needs data.folds"),
        ({"folds": 3, "fold": 3}, "expected 0 to 2"),
        ({"folds": 3}, "already has one"),
    ],
)
def test_invalid_fold_options_are_rejected(options, message, tmp_path):
    with pytest.raises(TercetError, match=message):
        load_path(write_splits(tmp_path, SPLITS), **options)
