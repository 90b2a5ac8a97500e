"""Labels, types, descriptions and weights, from the files to the split graph."""

import json

import pytest
import torch

from tercet.common.errors import TercetError
from tercet.data.directories import list_role_files
from tercet.data.loading import build_graph_from_frames, load_graph
from tercet.data.settings import DataSettings
from tercet.graph.id_mapping import COLUMNS
from tercet.graph.inspection import inspect_graph
from tercet.graph.metadata import RDF_TYPE
from tercet.graph.schema import format_schema
from tercet.graph.weights import look_up_weights
from tercet.graph.words import get_entity_texts
from tests.support import (
    decode_triples,
    make_frame,
    make_graph,
    make_random_splits,
    write_splits,
    write_tsv,
)

SPLITS = make_random_splits(entities=60, facts=600)
FACTS = SPLITS["train"]
ENTITIES = make_graph(SPLITS).entities
NODE_ROWS = [(name, name.upper(), f"T{name[1]}", f"About {name}") for name in ENTITIES]
WEIGHTS = {fact: index / 4 for index, fact in enumerate(FACTS)}


def load_path(path, **options):
    return load_graph(DataSettings(path=str(path), **options))


def assert_metadata_matches_node_rows(graph):
    columns = graph.entities, graph.labels, graph.types, graph.descriptions
    for name, label, types, description in zip(*columns, strict=True):
        assert (label, types, description) == (name.upper(), [f"T{name[1]}"], f"About {name}")


@pytest.mark.parametrize(
    "header",
    [
        ("id", "name", "kind", "description"),
        ("Id", "Label", "category", "comment"),
        ("itemId:ID", "name", ":LABEL", "description:string"),
        ("item_id", "item_name", "node_type", "definition"),
        None,
    ],
)
def test_node_table_gives_metadata_and_changes_no_hash(header, tmp_path):
    write_tsv(tmp_path / "nodes.tsv", [header, *NODE_ROWS] if header else NODE_ROWS)
    graph = load_path(write_splits(tmp_path, SPLITS))
    assert_metadata_matches_node_rows(graph)
    assert graph.hashes == make_graph(SPLITS).hashes
    assert get_entity_texts(graph)[0] == "A0_B0. About a0_b0"
    assert load_path(tmp_path, nodes=False).labels is None


def test_node_option_replaces_the_sibling_table(tmp_path):
    path = write_tsv(tmp_path / "kg_edges.tsv", FACTS)
    write_tsv(tmp_path / "kg_nodes.tsv", [("id", "name"), ("a0_b0", "Sibling"), ("x", "Unused")])
    other = write_tsv(tmp_path / "other.tsv", [("id", "name", "category"), ("a0_b0", "", "B|A")])
    assert load_path(path).labels[:2] == load_path(tmp_path).labels[:2] == ["Sibling", ""]
    graph = load_path(path, nodes=str(other))
    assert (graph.labels, graph.types[:2]) == (None, [["A", "B"], []])
    settings = DataSettings(nodes=str(other))
    assert build_graph_from_frames({"train": make_frame(FACTS)}, settings).types == graph.types


def test_id_column_is_the_one_that_the_triples_use(tmp_path):
    rows = [(index, name, "Item") for index, name in enumerate(ENTITIES)]
    write_tsv(tmp_path / "nodes.tsv", [("id", "name", "type"), *rows])
    assert load_path(write_splits(tmp_path, SPLITS)).types == [["Item"]] * len(ENTITIES)


def test_invalid_node_table_is_an_error_only_if_named(tmp_path):
    path = write_tsv(write_splits(tmp_path, SPLITS) / "nodes.tsv", [])
    assert "nodes.tsv is empty" in load_path(tmp_path).notes[0]
    with pytest.raises(TercetError, match="is empty"):
        load_path(tmp_path, nodes=str(path))
    with pytest.raises(TercetError, match="no file or directory"):
        load_path(tmp_path, nodes="absent.tsv")


def test_descriptions_file_keeps_its_hash_beside_a_node_table(tmp_path):
    write_tsv(write_splits(tmp_path, SPLITS) / "descriptions.tsv", [("a0_b0", "First")])
    settings = DataSettings(path=str(tmp_path))
    expected = load_graph(settings, descriptions=True).hashes
    write_tsv(tmp_path / "nodes.tsv", NODE_ROWS)
    assert "descriptions" in expected
    assert load_graph(settings, descriptions=True).hashes == expected


def test_columns_beside_the_ids_give_metadata(tmp_path):
    header = "subject subject_label subject_category predicate predicate_label object object_name"
    rows = [(h, h.upper(), "Item", r, f"{r} text", t, t.upper()) for h, r, t in FACTS]
    graph = load_path(write_tsv(tmp_path / "graph.tsv", [header.split(), *rows]))
    assert graph.labels == [name.upper() for name in graph.entities]
    assert graph.types[0] == ["Item"]
    assert graph.relation_labels == ["r0 text", "r1 text", "r2 text"]


def test_metadata_and_weights_survive_inductive_splits(tmp_path):
    write_tsv(tmp_path / "nodes.tsv", NODE_ROWS)
    write_tsv(tmp_path / "relation_labels.tsv", [("r1", "second"), ("r2", "third")])
    rows = [(*fact, weight) for fact, weight in WEIGHTS.items()]
    path = write_tsv(tmp_path / "graph.tsv", [(*COLUMNS, "weight"), *rows])
    other = write_tsv(tmp_path / "other.tsv", [fact for fact in FACTS if fact[1] != "r0"])
    for options in ({"unseen_share": 0.2}, {"inference_path": str(other)}):
        graph = load_path(path, **options)
        expected_weights = [WEIGHTS[fact] for fact in decode_triples(graph, graph.train)]
        assert graph.train_weights.tolist() == expected_weights
        for part in (graph, graph.inference):
            assert_metadata_matches_node_rows(part)
            assert part.relation_labels == ["", "second", "third"]
            assert "descriptions" not in part.hashes


@pytest.mark.parametrize("subdirectories", [("edges", "nodes"), (".", ".")])
def test_neo4j_directory_is_one_graph_with_ids_per_space(subdirectories, tmp_path):
    edges, nodes = (tmp_path / name for name in subdirectories)
    paths = [
        write_tsv(edges / "binds.tsv", [(":START_ID(Drug)", ":END_ID(Gene)"), (1, 1), (1, 2)]),
        write_tsv(edges / "likes.tsv", [(":END_ID(Gene)", ":START_ID(Gene)"), (1, 2)]),
        write_tsv(nodes / "drug.tsv", [("drugId:ID(Drug)", "name"), (1, "Aspirin")]),
        write_tsv(nodes / "gene.tsv", [("name", ":ID(Gene)"), ("COX1", 1), ("TP53", 3)]),
    ]
    graph = load_path(tmp_path, held_out=0)
    assert decode_triples(graph, graph.train) == [
        ("Drug::1", "binds", "Gene::1"),
        ("Drug::1", "binds", "Gene::2"),
        ("Gene::2", "likes", "Gene::1"),
    ]
    assert graph.labels == ["Aspirin", "COX1", ""]
    assert graph.types == [["Drug"], ["Gene"], ["Gene"]]
    assert list_role_files(tmp_path) == sorted(paths)


def test_ids_without_collisions_get_no_prefix(tmp_path):
    write_tsv(tmp_path / "edges/binds.tsv", [(":START_ID(Drug)", ":END_ID(Gene)"), ("d", "g")])
    write_tsv(tmp_path / "edges/likes.tsv", [("g", "h"), ("h", "g")])
    graph = load_path(tmp_path, held_out=0)
    assert (graph.entities, graph.relations) == (["d", "g", "h"], ["binds", "likes"])


APOC_RECORDS = [
    {"type": "node", "id": "0", "labels": ["A", "B"], "properties": {"name": "Ann"}},
    {"type": "node", "id": "1", "labels": ["A"], "properties": {"name": "Bob"}},
    {"type": "relationship", "id": "0", "label": "r", "start": {"id": "0"}, "end": {"id": "1"}},
]
NODE_LINK_GRAPH = {
    "nodes": [{"id": 0, "name": "Ann", "type": "A;B"}, {"id": 1, "name": "Bob", "type": "A"}],
    "links": [{"source": 0, "target": 1, "relation": "r"}],
}
COMBINED_FILES = {
    "apoc.csv": "_id,_labels,name,_start,_end,_type\n0,:A:B,Ann,,,\n1,:A,Bob,,,\n,,,0,1,r\n",
    "apoc.json": "\n".join(map(json.dumps, APOC_RECORDS)),
    "networkx.json": json.dumps(NODE_LINK_GRAPH),
}


@pytest.mark.parametrize("name", COMBINED_FILES)
def test_file_with_nodes_and_edges_gives_both(name, tmp_path):
    (tmp_path / name).write_text(COMBINED_FILES[name])
    graph = load_path(tmp_path / name, held_out=0)
    assert decode_triples(graph, graph.train) == [("0", "r", "1")]
    assert (graph.labels, graph.types) == (["Ann", "Bob"], [["A", "B"], ["A"]])


def test_rdf_annotations_give_metadata(tmp_path):
    (tmp_path / "graph.ttl").write_text(
        """@prefix : <urn:x/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
        :a a :C1, :Drug ; rdfs:label "Apfel"@de, "apple"@en ; rdfs:comment "A fruit" ; :r :b .
        :C1 rdfs:label "Food" . :r rdfs:label "goes with" ."""
    )
    graph = load_path(tmp_path / "graph.ttl", held_out=0)
    index = graph.entities.index("urn:x/a")
    assert (graph.labels[index], graph.descriptions[index]) == ("apple", "A fruit")
    assert graph.types[index] == ["Drug", "Food"]
    assert graph.relation_labels == ["", "goes with"]
    assert len(graph.train) == 3 and "descriptions" not in graph.hashes


def test_held_out_rdf_type_facts_give_no_type(tmp_path):
    type_facts = [(name, RDF_TYPE, "urn:x/Item") for name in ENTITIES]
    graph = load_path(write_tsv(tmp_path / "graph.tsv", FACTS + type_facts), held_out=0.2)
    train_heads = {head for head, r, _ in decode_triples(graph, graph.train) if r == RDF_TYPE}
    typed = {name for name, types in zip(graph.entities, graph.types, strict=True) if types}
    assert typed == train_heads < set(ENTITIES)


def test_schema_counts_types_and_lists_departing_facts():
    facts = [(f"drug{i}", "treats", "flu") for i in range(19)]
    graph = make_graph({"train": [*facts, ("flu", "treats", "flu"), ("drug0", "treats", "new")]})
    assert "schema" not in inspect_graph(graph)
    types_by_prefix = {"dru": ["Drug"], "flu": ["Disease"], "new": []}
    graph.types = [types_by_prefix[name[:3]] for name in graph.entities]
    schema = inspect_graph(graph)["schema"]
    assert schema["treats"] == {
        "head_types": {"Drug": 20, "Disease": 1},
        "tail_types": {"Disease": 20},
        "departing_fact_count": 1,
        "departing_facts": [["flu", "treats", "flu"]],
    }
    assert format_schema(schema)[0] == "treats: Drug (20), Disease (1) -> Disease (20)"


@pytest.mark.parametrize("options", [{}, {"held_out": 0}, {"folds": 3, "fold": 1}])
def test_weights_are_aligned_with_train_and_change_no_hash(options, tmp_path):
    rows = [(*fact, weight) for fact, weight in WEIGHTS.items()] + [(*FACTS[9], 0)]
    path = write_tsv(tmp_path / "graph.tsv", [(*COLUMNS, "Confidence"), *rows])
    graph, unweighted = load_path(path, **options), load_path(path, weight_column=False, **options)
    assert graph.train_weights.dtype == torch.float32
    assert graph.train_weights.tolist() == [WEIGHTS[f] for f in decode_triples(graph, graph.train)]
    assert unweighted.train_weights is None and unweighted.hashes == graph.hashes
    weights = look_up_weights(graph, torch.cat([graph.train.flip(0), graph.valid]))
    assert weights.tolist() == graph.train_weights.flip(0).tolist() + [1] * len(graph.valid)


def test_weight_column_is_selected_by_position(tmp_path):
    path = write_tsv(tmp_path / "graph.tsv", [("a", "r", "b", "0,5"), ("b", "r", "a", "2")])
    with pytest.raises(TercetError, match=r"data\.weight_column=4"):
        load_path(path)
    assert load_path(path, weight_column=4, held_out=0).train_weights.tolist() == [0.5, 2]


@pytest.mark.parametrize("value", ["-2", "nan", "inf", "1e39", "high", "1,234"])
def test_invalid_weight_names_its_line(value, tmp_path):
    rows = [(*COLUMNS, "weight"), (*FACTS[0], 2), (*FACTS[1], value), (*FACTS[2], 3)]
    with pytest.raises(TercetError, match=f"line 3: '{value}'.*not a valid weight"):
        load_path(write_tsv(tmp_path / "graph.tsv", rows))
