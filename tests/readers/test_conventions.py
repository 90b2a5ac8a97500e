"""Header conventions, plausibility checks and file formats, through the loader."""

import json
import re
import sqlite3
import tarfile
import zipfile
from contextlib import closing

import pandas as pd
import polars as pl
import pyoxigraph
import pytest

from tercet.common.errors import TercetError
from tercet.data.loading import read_graph
from tercet.data.settings import DataSettings
from tercet.graph.id_mapping import COLUMNS
from tercet.readers import ReaderContext
from tests.readers.workbooks import write_workbook
from tests.support import decode_triples, make_graph, make_random_splits, write_splits, write_tsv

SPLITS = make_random_splits()
FACTS = sorted(SPLITS["train"])
PAIRS = sorted({(head, tail) for head, _, tail in FACTS})


def read_path(path, **options):
    data = DataSettings(path=str(path), **options)
    return read_graph(data, ReaderContext(data))


def read_facts(path, **options):
    graph = read_path(path, **options)
    return sorted(decode_triples(graph, graph.train))


def write_table(path, header, template):
    """Write FACTS with a `template` of comma-separated cells, in which {i} is the row index."""
    rows = [template.format(h=h, r=r, t=t, i=i).split(",") for i, (h, r, t) in enumerate(FACTS)]
    return write_tsv(path, [header.split(","), *rows] if header else rows)


RECOGNIZED_LAYOUTS = {
    "Neo4j": (":START_ID(Item),since:int,:END_ID(Item),:TYPE", "{h},3,{t},{r}"),
    "Neo4j with provenance": (":START_ID,:END_ID,:TYPE,source", "{h},{t},{r},web"),
    "APOC": ("_id,_labels,_start,_end,_type", ",,{h},{t},{r}"),
    "KGX": ("id,subject,predicate,object,relation", "e{i},{h},{r},{t},RO:1"),
    "KGTK": ("id,node1,label,node2", "e{i},{h},{r},{t}"),
    "SSSOM": ("subject_id,subject_label,predicate_id,object_id", "{h},x{h},{r},{t}"),
    "PrimeKG": ("relation,x_index,x_id,x_type,y_index,y_id,y_type", "{r},1,{h},a,2,{t},a"),
    "Hetionet": ("source,metaedge,target", "{h},{r},{t}"),
    "Gephi": ("Source,Target,Type,Id,Label,Weight", "{h},{t},Directed,{i},{r},1"),
    "Gephi with Kind": ("Source,Target,Type,Kind,Label", "{h},{t},Undirected,{r},"),
    "Cytoscape": ("source,interaction,target", "{h},{r},{t}"),
    "pandas": (",0,1,2", "{i},{h},{r},{t}"),
    "pandas with titles": (",drug,effect,gene", "{i},{h},{r},{t}"),
    "ids beside names": ("head_name,head_id,relation,tail_name,tail_id", "x,{h},{r},y,{t}"),
    "display text": ("head,tail,relation,label", "{h},{t},{r},text of {r}"),
    "free text": ("head,tail,relation,label", "{h},{t},{r},row {i}"),
    "interval": ("from,relation,to,start,end", "{h},{r},{t},2001-02-03,"),
    "dates": ("", "{h},{r},{t},2020-03-01,1999"),
}


@pytest.mark.parametrize("layout", RECOGNIZED_LAYOUTS)
def test_layout_is_recognized(layout, tmp_path):
    assert read_facts(write_table(tmp_path / "graph.tsv", *RECOGNIZED_LAYOUTS[layout])) == FACTS


AMBIGUOUS_LAYOUTS = {
    "tail second": ("", "{h},{t},{r}", "swapped"),
    "relation first": ("", "{r},{h},{t}", "swapped"),
    "ConceptNet": ("", '/a/{i},{r},{h},{t},{{"weight": 1}}', "5 columns"),
    "row ids": ("", "{i},{h},{r},{t}", "4 columns"),
    "dates as ends": ("item,relation,other,start,end", "{h},{r},{t},1990,2000", "dates"),
    "Gephi": ("Source,Target,Type,Mode", "{h},{t},Directed,{r}", "direction"),
    "edge ids": ("edge_id,source,target,type", "e{i},{h},{t},{r}", "differs in every row"),
    "provenance": ("drug,relation,target,source", "{h},{r},{t},web", "same in every row"),
    "unknown relation title": ("source,target,effect", "{h},{t},{r}", "denote the relation"),
}


def test_dates_do_not_replace_an_empty_tail_column(tmp_path):
    path = write_table(tmp_path / "graph.tsv", "", "{h},{r},,2020-03-01")
    with pytest.raises(TercetError, match="the tail is empty"):
        read_facts(path)


@pytest.mark.parametrize("layout", AMBIGUOUS_LAYOUTS)
def test_first_suggested_option_gives_the_graph(layout, tmp_path):
    header, template, cause = AMBIGUOUS_LAYOUTS[layout]
    path = write_table(tmp_path / "graph.tsv", header, template)
    with pytest.raises(TercetError, match=cause) as error:
        read_path(path)
    columns = re.search(r"data\.columns=\[(.*?)\]", str(error.value))[1].split(",")
    assert read_facts(path, columns=[int(c) if c.isdecimal() else c for c in columns]) == FACTS


def test_graph_with_more_relations_than_entities_is_plausible(tmp_path):
    facts = make_random_splits(entities=8, relations=40)["train"]
    assert read_facts(write_tsv(tmp_path / "graph.tsv", facts)) == sorted(facts)


def test_swapped_integer_columns_are_rejected(tmp_path):
    rows = [(index % 40, index * 7 % 40, index % 3) for index in range(100)]
    with pytest.raises(TercetError, match=r"data\.columns=\[1,3,2\]"):
        read_path(write_tsv(tmp_path / "graph.tsv", rows))


def test_weighted_pairs_are_not_read_as_triples(tmp_path):
    path = write_tsv(tmp_path / "cites.tsv", [(*pair, i / 8) for i, pair in enumerate(PAIRS)])
    with pytest.raises(TercetError, match=r"columns=\[1,2\] and data\.weight_column=3"):
        read_path(path)
    graph = read_path(path, columns=[1, 2], weight_column=3)
    assert graph.train_weights.tolist() == [index / 8 for index in range(len(PAIRS))]


def test_relation_may_have_the_title_of_its_column(tmp_path):
    facts = sorted([*FACTS, ("a0_b0", "label", "'saw'@en")])
    path = write_tsv(tmp_path / "graph.tsv", [("node1", "label", "node2"), *facts])
    assert read_facts(path) == facts


def test_sssom_metadata_block_is_skipped(tmp_path):
    comments = [[f"#  prefix{index}: urn:x{index}"] for index in range(40)]
    header = ("subject_id", "predicate_id", "object_id")
    assert read_facts(write_tsv(tmp_path / "map.tsv", [*comments, header, *FACTS])) == FACTS


@pytest.mark.parametrize(("title", "value"), [("negated", "True"), ("predicate_modifier", "Not")])
@pytest.mark.parametrize("columns", [None, [1, 2, 3]])
def test_negated_rows_are_false_triples(title, value, columns, tmp_path):
    rows = [(*COLUMNS, title), (*FACTS[0], value), *((*fact, "") for fact in FACTS[1:])]
    graph = read_path(write_tsv(tmp_path / "graph.tsv", rows), columns=columns)
    assert decode_triples(graph, graph.train) == FACTS[1:]
    assert decode_triples(graph, graph.train_false_triples) == FACTS[:1]


def test_unknown_truth_values_are_not_ignored(tmp_path):
    rows = [(*fact, ("pos", "neg")[index % 2]) for index, fact in enumerate(FACTS)]
    with pytest.raises(TercetError, match="may mark false triples"):
        read_path(write_tsv(tmp_path / "graph.tsv", [(*COLUMNS, "label"), *rows]))


def test_whole_floats_match_the_integers_of_the_other_column(tmp_path):
    frame = pl.DataFrame({"head": [1, 2], "relation": "r", "tail": [2.0, 3.0]})
    frame.write_parquet(tmp_path / "graph.parquet")
    frame.write_csv(tmp_path / "graph.csv")
    for name in ("graph.parquet", "graph.csv"):
        assert read_path(tmp_path / name).entities == ["1", "2", "3"]


@pytest.mark.parametrize("separator", "\t, ")
def test_two_columns_are_one_relation(separator, tmp_path):
    path, expected = tmp_path / "cites.txt", [(head, "cites", tail) for head, tail in PAIRS]
    lines = "".join(separator.join(pair) + "\n" for pair in PAIRS)
    path.write_text(lines)
    with pytest.raises(TercetError, match=r"has 2 columns.*data\.columns=\[1,2\]"):
        read_path(path)
    assert read_facts(path, columns=[1, 2]) == expected
    path.write_text(f"source{separator}target\n{lines}")
    assert read_facts(path) == expected


def test_split_files_with_two_columns_share_their_relation(tmp_path):
    write_splits(tmp_path, {"train": PAIRS[5:], "test": PAIRS[:5]})
    assert read_path(tmp_path, columns=[1, 2]).relations == ["related_to"]


RECORDS = [{"object": t, "subject": h, "predicate": r} for h, r, t in FACTS]
JSON_CONTENTS = {
    "array": json.dumps(RECORDS, indent=1),
    "lines": "\ufeff" + "\r\n".join(map(json.dumps, RECORDS)),
    "array of arrays": json.dumps(FACTS),
    "lines of arrays": "\n".join(map(json.dumps, FACTS)),
    "wrapped": json.dumps({"version": 1, "triples": RECORDS}),
    "nested": json.dumps([{"head": {"id": h}, "type": r, "tail": {"id": t}} for h, r, t in FACTS]),
}


@pytest.mark.parametrize("layout", JSON_CONTENTS)
def test_json_is_read(layout, tmp_path):
    (tmp_path / "graph.json").write_text(JSON_CONTENTS[layout], "utf-8")
    assert read_facts(tmp_path / "graph.json") == FACTS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps(RECORDS)[:-9], "is not JSON"),
        ('[{"head": "a", "relation": "r", "tail": ["b", "c"]}]', "has lists"),
        ('{"@context": {}, "@id": "urn:a"}', "suffix .jsonld"),
        ("[]", "no records"),
    ],
    ids=["truncated", "lists", "JSON-LD", "empty"],
)
def test_invalid_json_names_the_cause(content, message, tmp_path):
    (tmp_path / "graph.json").write_text(content)
    with pytest.raises(TercetError, match=message):
        read_path(tmp_path / "graph.json")


def test_workbook_sheets_are_found_by_their_headers(tmp_path):
    sheets = {
        "Notes": [("Exported today",)],
        "Empty": [],
        "Links": [(), ("My graph",), COLUMNS, (1, "r", 2), (2, "r", "007")],
        "Things": [("id", "name"), (1, "One")],
    }
    graph = read_path(path := write_workbook(tmp_path / "graph.xlsx", sheets))
    assert decode_triples(graph, graph.train) == [("1", "r", "2"), ("2", "r", "007")]
    assert graph.labels == ["", "One", ""]
    assert any("ignored the other sheets 'Notes'" in note for note in graph.notes)
    assert read_facts(write_workbook(path, {"Sheet": FACTS})) == FACTS
    with pytest.raises(TercetError, match="row 3: the tail is empty"):
        read_path(write_workbook(path, {"Sheet": [(), COLUMNS, ("a", "r")]}))
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(TercetError, match="not a readable workbook"):
        read_path(path)


@pytest.mark.parametrize("suffix", ["tar", "tar.gz", "tar.zst", "zip"])
def test_archive_is_read_like_a_directory(suffix, tmp_path):
    directory, path = write_splits(tmp_path / "graph", SPLITS), tmp_path / f"graph.{suffix}"
    write_tsv(directory / "nodes" / "item.tsv", [("id", "name"), ("a0_b0", "First")])
    files = [file for file in directory.rglob("*") if file.is_file()]
    if suffix == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            for file in files:
                archive.write(file, file.relative_to(tmp_path))
    else:
        with tarfile.open(path, f"w:{suffix[4:]}") as archive:
            archive.add(directory, "./graph")
    graph = read_path(path)
    assert graph.hashes == make_graph(SPLITS).hashes
    assert (graph.labels[0], graph.types[0]) == ("First", ["item"])


def test_format_of_an_archived_file_follows_its_own_suffix(tmp_path):
    pd.DataFrame(FACTS, columns=COLUMNS).to_json(tmp_path / "inner.json", orient="records")
    with tarfile.open(tmp_path / "graph.tgz", "w:gz") as archive:
        archive.add(tmp_path / "inner.json", "inner.json")
    assert read_facts(tmp_path / "graph.tgz") == FACTS


def test_binary_file_is_named_as_such(tmp_path):
    with closing(sqlite3.connect(tmp_path / "graph.db")) as database:
        database.execute("create table facts (head, relation, tail)")
    with pytest.raises(TercetError, match=r"graph\.db is a binary file"):
        read_path(tmp_path / "graph.db")


@pytest.mark.parametrize("suffix", ["nt", "nq", "ttl", "trig", "n3", "rdf", "jsonld"])
def test_rdf_syntax_is_read(suffix, tmp_path):
    facts = [tuple(f"http://example.org/{name}" for name in fact) for fact in FACTS]
    triples = [pyoxigraph.Triple(*map(pyoxigraph.NamedNode, fact)) for fact in facts]
    pyoxigraph.serialize(triples, path := tmp_path / f"graph.{suffix}")
    assert read_facts(path) == facts


def test_invalid_iris_and_language_tags_are_counted(tmp_path):
    lines = [
        "<urn:a b> <urn:r> <urn:c|d> .",
        '<urn:a> <urn:name> "x"@en_GB .',
        '<urn:a> <urn:name> "y"@muchtoolongtag .',
        r"<urn:a\z> <urn:r> <urn:b> .",
        "<urn:a> <urn:r> <urn:b> .",
    ]
    graph = read_path(write_tsv(tmp_path / "graph.nt", [[line] for line in lines]))
    assert graph.entities == ["urn:a", "urn:a b", "urn:b", "urn:c|d"]
    for fragment in ("2 IRIs", "2 literals have an invalid language tag", "skipped 1 lines"):
        assert any(fragment in note for note in graph.notes)


def test_n3_formulas_are_not_facts(tmp_path):
    text = "@prefix : <urn:> . :a :r :b . { ?x :r ?y } => { ?y :r ?x } ."
    text += " { :c :r :d } => { :d :r :c } ."
    assert read_facts(write_tsv(tmp_path / "graph.n3", [[text]])) == [("urn:a", "urn:r", "urn:b")]


def test_json_ld_context_is_not_loaded(tmp_path):
    context_path = tmp_path / "context.txt"
    context_path.write_text('{"@context": {"@vocab": "urn:"}}')
    document = {"@context": context_path.as_uri(), "@id": "urn:a", "r": {"@id": "urn:b"}}
    (tmp_path / "graph.jsonld").write_text(json.dumps(document))
    with pytest.raises(TercetError, match="never fetches"):
        read_path(tmp_path / "graph.jsonld")


def test_blank_nodes_of_different_files_are_distinct(tmp_path):
    for name in ("facts.nt", "train.nt"):
        write_tsv(tmp_path / name, [["_:b <urn:r> <urn:a> ."]])
    assert read_path(tmp_path).entities == ["_:b", "_:b@train", "urn:a"]
