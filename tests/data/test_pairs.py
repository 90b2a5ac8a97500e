import pytest

from tercet.common.errors import TercetError
from tercet.config.composition import compose_config
from tercet.data.loading import load_graph
from tercet.data.settings import DataSettings
from tests.support import decode_triples, get_benchmark_config, write_tsv

PATTERNS = [("of", f"a {i}", "b", "Train", 1.0) for i in range(203)]
LABELS = [("in", f"a {i}", "b", "Train", 1.0) for i in range(0, 200, 2)]
TEST_CELLS = [
    (relation, f"a {i}", "b", "Test", 0.0) for i in (200, 201, 202) for relation in ("in", "at")
]
GOLD = [
    (1, "in", "a 200", "b"),
    (1, "in", "a 201", "b"),
    (0, "in", "a 201", "b"),
    (1, "in", "x", "y"),
]


def load_pair_graph(directory, matrix=PATTERNS + LABELS + TEST_CELLS, **options):
    write_tsv(directory / "naacl2013.txt", matrix)
    write_tsv(directory / "gold.tsv", GOLD)
    paths = {"path": str(directory), "files": {"matrix": "naacl2013.txt", "gold": "gold.tsv"}}
    data = compose_config(["data=nyt"])["data"] | paths | {"targets": ["in"]} | options
    return load_graph(DataSettings.parse(data))


def test_last_annotation_defines_test_facts_and_other_cells_are_negatives(tmp_path):
    graph = load_pair_graph(tmp_path)
    assert decode_triples(graph, graph.test) == [("a 200", "in", "b")]
    assert decode_triples(graph, graph.test_negatives) == [
        ("a 201", "in", "b"),
        ("a 202", "in", "b"),
    ]
    labels = {(h, r, t) for r, h, t, *_ in LABELS}
    train, valid, valid_negatives = (
        set(decode_triples(graph, split))
        for split in (graph.train, graph.valid, graph.valid_negatives)
    )
    assert valid and valid_negatives and not valid_negatives & labels
    assert train == {(h, r, t) for r, h, t, *_ in PATTERNS} | (labels - valid)


def test_label_fractions_are_nested_and_keep_the_validation_split(tmp_path):
    graphs = [load_pair_graph(tmp_path, label_share=fraction) for fraction in (0, 0.2, 0.5)]
    no_labels, small_sample, large_sample = (
        {triple for triple in decode_triples(graph, graph.train) if triple[1] == "in"}
        for graph in graphs
    )
    assert set() == no_labels < small_sample < large_sample
    assert len({tuple(decode_triples(graph, graph.valid)) for graph in graphs}) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"targets": ["inn"]}, "relation in data.targets"),
        ({"targets": ["at"]}, "No valid pair"),
        ({"matrix": PATTERNS}, "both Train and Test"),
        ({"matrix": [*PATTERNS, ("of", "a", "b", "Train", "yes")]}, "line 204: expected"),
        ({"matrix": [("of", "a", "b", "Dev", 1), *PATTERNS, *TEST_CELLS]}, "line 1: expected"),
        ({"matrix": [row[:4] for row in PATTERNS]}, "should have the columns"),
        ({"files": {"gold": "gold.tsv"}}, "both matrix and gold"),
    ],
)
def test_invalid_input_raises_specific_error(options, message, tmp_path):
    with pytest.raises(TercetError, match=message):
        load_pair_graph(tmp_path, **options)


def test_nyt_matches_published_counts():
    full, zero_shot = (
        load_graph(DataSettings.parse(get_benchmark_config(name)))
        for name in ("nyt", "nyt-zero-shot")
    )
    assert len(full.test) + len(full.test_negatives) == 2_048 * 19
    assert len(zero_shot.test) + len(zero_shot.test_negatives) == 2_048 * 12
    assert len(zero_shot.train) == 118_781 - 7_293
    assert not any(
        name.startswith("REL$")
        for name in zero_shot.relations[: zero_shot.count_relations_up_to_split("train")]
    )


@pytest.mark.parametrize("name", ["wn18", "wn18rr", "fb15k-237"])
def test_derived_sparse_split_matches_published_split(name):
    derived = load_graph(DataSettings.parse(get_benchmark_config(name) | {"sparsity": 0.995}))
    published = load_graph(DataSettings.parse(get_benchmark_config(f"{name}-sparse")))
    assert set(decode_triples(derived, derived.test_parts["test-sparse"])) == set(
        decode_triples(published, published.test)
    )
