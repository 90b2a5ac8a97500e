import bz2
import csv
import gzip
import io
import lzma
import zipfile
from compression import zstd

import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tercet.common.errors import TercetError
from tercet.graph.id_mapping import COLUMNS
from tercet.readers import Format, ReaderContext, read_frame, read_triples, source
from tests.support import make_frame

FACTS = [("ann", "knows", "bob"), ("bob", "knows", "cy"), ("cy", "lives_in", "São_Paulo")]
UNUSUAL_FACTS = [
    ("NA", "null", "007"),
    ('"a', "x_inverse", "7"),
    ("São Paulo", "x", 'b"'),
    ("a,b", "#", "1e5"),
]


def format_rows(separator="\t", rows=FACTS, end="\n"):
    return "".join(separator.join(row) + end for row in rows)


def format_csv(rows, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows(rows)
    return buffer.getvalue()


@pytest.fixture
def read_file(tmp_path):
    def read_file(content, name="facts.txt", **layout):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        read_file.context = ReaderContext(Format(**layout))
        read_file.frame = read_triples(tmp_path / name, read_file.context)
        return read_file.frame.select(COLUMNS).rows()

    return read_file


LAYOUTS = {
    **{
        f"separator {separator!r}": format_rows(separator)
        for separator in ("\t", ",", ";", "|", " ", "   ", ", ", " | ", " \t")
    },
    "crlf": format_rows(end="\r\n"),
    "cr": format_rows(end="\r"),
    "bom": "\ufeff" + format_rows(),
    "no final newline": format_rows().rstrip(),
    "blank rows": "\n\n" + format_rows(end="\n \n\t\t\n"),
    "blank csv rows": ",,\n" + format_rows(",", end="\n,,\n"),
    "trailing separators": format_rows(";", end=";;\n"),
    "empty first column": format_rows(",", [("", *fact) for fact in FACTS]),
    "header": "head\trelation\ttail\n" + format_rows(),
    "bom and header": "\ufeffSubject,Predicate,Object\r\n" + format_rows(","),
    "spaced header": "Head Entity; RELATION_TYPE; Tail Entity\n" + format_rows("; "),
    "short header": "s p o\n" + format_rows(" "),
    "reordered": "TAIL,head,Relation\n" + format_rows(",", [(t, h, r) for h, r, t in FACTS]),
    "edge list": "source,target,label\n" + format_rows(",", [(h, t, r) for h, r, t in FACTS]),
    "title": "Who knows whom\n\nhead\trelation\ttail\n" + format_rows(),
    "padded title": "Export 2024,,\nby someone, twice\nhead,relation,tail\n" + format_rows(","),
    "title alone": "My small social graph\n" + format_rows(","),
    "title over spaces": "My small social graph of today\n" + format_rows(" "),
    "comment": "# head, relation and tail follow\n" + format_rows(),
    "excel separator line": "sep=;\nhead;relation;tail\n" + format_rows(";"),
    "repeated header": "head,relation,tail\n" + format_rows(",", [FACTS[0], COLUMNS, *FACTS[1:]]),
    "extra columns": "id,subject,source,predicate,object,note\n"
    + format_rows(",", [("1", h, "web", r, t, "") for h, r, t in FACTS]),
    "pandas index": pd.DataFrame(FACTS, columns=COLUMNS).to_csv(),
    "pandas index under a title": "Export\n" + pd.DataFrame(FACTS).to_csv(),
    "quoted": format_csv([COLUMNS, *FACTS], quoting=csv.QUOTE_ALL),
    "quoted tsv": format_csv(FACTS, quoting=csv.QUOTE_ALL, delimiter="\t"),
    "quoted and spaced": format_rows(", ", [[f'"{name}"' for name in fact] for fact in FACTS]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_is_detected(layout, read_file):
    assert read_file(LAYOUTS[layout]) == FACTS


def compress_zip(content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("facts.tsv", content)
    return buffer.getvalue()


COMPRESSORS = {
    "gz": gzip.compress,
    "BZ2": bz2.compress,
    "xz": lzma.compress,
    "zst": zstd.compress,
    "zip": compress_zip,
}


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_file_is_read_and_truncation_is_reported(suffix, read_file):
    compressed = COMPRESSORS[suffix](format_rows().encode())
    assert read_file(compressed, f"facts.tsv.{suffix}") == FACTS
    with pytest.raises(TercetError, match=r"Cannot read .*facts"):
        read_file(compressed[:-12], f"facts.tsv.{suffix}")


@pytest.mark.parametrize(
    "content",
    [
        format_rows(rows=UNUSUAL_FACTS),
        *(format_csv(UNUSUAL_FACTS, delimiter=separator) for separator in ",;\t"),
    ],
)
def test_names_are_not_parsed_as_values(content, read_file):
    assert read_file(content) == UNUSUAL_FACTS


def test_names_that_look_like_layout_are_kept(read_file):
    facts = [("h", "r", "t"), ('"x"', "r", "x"), (" x", "r", "x "), ("#1", "r", "x")]
    assert read_file(format_rows(rows=facts)) == facts
    assert "begin or end with a space" in read_file.context.notes[0]


names = st.text(
    st.characters(exclude_categories=["Cs"], exclude_characters="\0\r"), min_size=1
).map(lambda name: f"a{name}z")


@given(st.lists(st.tuples(names, names, names), min_size=1, max_size=6), st.sampled_from(",;"))
def test_csv_round_trip_preserves_names(tmp_path_factory, facts, separator):
    path = tmp_path_factory.mktemp("csv") / "facts.csv"
    path.write_bytes(format_csv([COLUMNS, *facts], delimiter=separator).encode())
    assert read_triples(path, ReaderContext()).select(COLUMNS).rows() == facts


single_line_names = names.filter(lambda name: not set(name) & set("\t\n"))


@given(
    st.lists(
        st.tuples(single_line_names, single_line_names, single_line_names), min_size=1, max_size=6
    )
)
def test_tsv_round_trip_preserves_names(tmp_path_factory, facts):
    path = tmp_path_factory.mktemp("tsv") / "facts.tsv"
    path.write_bytes(format_rows(rows=facts).encode())
    assert read_triples(path, ReaderContext()).select(COLUMNS).rows() == facts


@pytest.mark.parametrize("header", ["", "head\trelation\ttail\tLabel\n"])
def test_truth_column_marks_false_triples(header, read_file):
    read_file(
        header
        + format_rows(
            rows=[(*fact, truth) for fact, truth in zip(FACTS, ["1", "-1", "TRUE"], strict=True)]
        )
    )
    assert read_file.frame["label"].to_list() == [True, False, True]


AMBIGUOUS_FILES = {
    "two separators": ("a,b;r;c,d\n" * 3, "data.separator=comma or", {"separator": "semicolon"}),
    "a fourth column": (
        format_rows(rows=[(*fact, "0.7") for fact in FACTS]),
        r"data.columns=\[1,2,3\]",
        {"columns": [1, 2, 3]},
    ),
    "five columns": (
        format_rows(rows=[(*fact, "x", "y") for fact in FACTS]),
        "data.columns",
        {"columns": [1, 2, 3]},
    ),
    "two heads": (
        "head,subject,relation,tail\na,b,r,c\n",
        "could each be the head",
        {"columns": ["Subject", "relation", "tail"]},
    ),
    "unnamed labels": (
        "head,relation,tail,z\na,r,b,1\na,r,c,-1\n",
        "may mark false",
        {"columns": [1, 2, 3, 4], "header": True},
    ),
    "a fact above the header": (
        "a,b,c\nhead,relation,tail\nd,e,f\n",
        "data.skip_lines=1",
        {"skip_lines": 1},
    ),
    "a stray quote": (
        'a,r,b\n"a,r,c\nb,r,c\n',
        "line 2: a quoted field.*data.quotes=false",
        {"quotes": False},
    ),
    "cp1252": (
        format_rows().encode("cp1252"),
        "line 3: not utf-8.*data.encoding",
        {"encoding": "cp1252"},
    ),
    "utf-16": (
        format_rows().encode("utf-16"),
        "line 1: not utf-8.*data.encoding",
        {"encoding": "utf-16"},
    ),
}


@pytest.mark.parametrize("ambiguity", AMBIGUOUS_FILES)
def test_ambiguous_file_error_names_the_resolving_option(ambiguity, read_file):
    content, message, option = AMBIGUOUS_FILES[ambiguity]
    with pytest.raises(TercetError, match=message):
        read_file(content)
    assert read_file(content, **option)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (format_rows() + "\nann\tknows\n", "line 5: expected 3 tab-separated fields and found 2"),
        (format_rows() + "a\tb\tc\td\n", "line 4: expected 3 tab-separated fields and found 4"),
        ("ann\tknows\n" + format_rows(), "line 1: expected 3"),
        ("ann knows cy\n" + format_rows(), "line 1: expected 3"),
        (format_rows() + "a,b,c\n", "line 4: expected 3"),
        (format_rows(",") + '"a\nb",r,c\nx,y\n', "line 6: expected 3 comma"),
        (format_rows() + "a\t\tc\n", "line 4: the relation is empty"),
        (format_rows() + "a\tb\t\n", "line 4: the tail is empty"),
        (format_rows() + "a\tb\t \n", "line 4: the tail is empty"),
        ("a\tr\tb\t1\na\tr\tc\t1\na\tr\td\n", "line 3: expected 4"),
        ("a,b\nc,d\n", "has 2 columns"),
        ("", "is empty"),
        ("head,relation,tail\n", "holds no triples"),
        (format_rows() + f"a\tr\t{'x' * 10_001}\n", "line 4: the tail is longer than the limit"),
        (format_rows() + "x" * 1_000_001, "line 4: longer than the limit"),
    ],
    ids=lambda value: value[:30],
)
def test_malformed_files_name_the_line(content, message, read_file):
    with pytest.raises(TercetError, match=f"facts.txt.*{message}"):
        read_file(content)


def test_line_numbers_continue_across_chunks(read_file, monkeypatch):
    monkeypatch.setattr(source, "_CHUNK_SIZE", 50)
    assert read_file(format_rows(end="\r\n\r\n") * 20) == FACTS * 20
    with pytest.raises(TercetError, match="line 121:"):
        read_file(format_rows(end="\r\n\r\n") * 20 + "broken\tline")


def test_file_above_the_size_or_memory_limit_is_rejected(read_file, monkeypatch):
    content = gzip.compress(format_rows().encode() * 10_000)
    monkeypatch.setattr(source, "get_free_bytes", lambda: 10**6)
    with pytest.raises(TercetError, match="GB of memory"):
        read_file(content, "facts.gz")
    monkeypatch.setattr(source, "MAX_UNCOMPRESSED_BYTES", 10**5)
    with pytest.raises(TercetError, match="exceeds the limit"):
        read_file(content, "facts.gz")


def test_parquet_is_read_and_truncation_is_reported(read_file):
    buffer = io.BytesIO()
    make_frame(UNUSUAL_FACTS).select(
        Object="tail", weight=1.5, Subject="head", Predicate="relation"
    ).write_parquet(buffer)
    assert (
        read_file(buffer.getvalue(), "facts.parquet")
        == read_file(gzip.compress(buffer.getvalue()), "f.parquet.gz")
        == UNUSUAL_FACTS
    )
    with pytest.raises(TercetError, match="not a whole Parquet file"):
        read_file(buffer.getvalue()[:-20], "facts.parquet")


def test_read_frame_accepts_pandas_and_polars():
    def read_rows(table):
        return read_frame(table, "The frame", ReaderContext()).select(COLUMNS).rows()

    assert (
        read_rows(pd.DataFrame(UNUSUAL_FACTS))
        == read_rows(make_frame(UNUSUAL_FACTS))
        == UNUSUAL_FACTS
    )
    assert read_rows(pd.DataFrame({"o": ["007", 7], "s": [1, 2], "p": "r"})) == [
        ("1", "r", "007"),
        ("2", "r", "7"),
    ]
    assert read_rows(pl.DataFrame({"drug": ["a"], "effect": ["b"], "gene": ["c"]})) == [
        ("a", "b", "c")
    ]
    with pytest.raises(TercetError, match="row 2: the tail is empty"):
        read_rows(pd.DataFrame([("a", "r", "b"), ("a", "r", None)]))


def test_turtle_and_ntriples_are_read(read_file):
    turtle = '@prefix : <http://x.org/> .\n:a :knows :b, [ :in :São ] ; :name "A", 7 .\n'
    triples = read_file(turtle, "people.ttl")
    assert sorted(triples) == [
        ("_:people#1", "http://x.org/in", "http://x.org/São"),
        ("http://x.org/a", "http://x.org/knows", "_:people#1"),
        ("http://x.org/a", "http://x.org/knows", "http://x.org/b"),
    ]
    assert "skipped 2 triples" in read_file.context.notes[0]
    lines = '<urn:a> <urn:r> _:b .\r\n# note\r\n<urn:a> <urn:r> "x <y> ."@en .\r\n'
    assert read_file(gzip.compress(("\ufeff" + lines).encode()), "f.nt.gz") == [
        ("urn:a", "urn:r", "_:b")
    ]
    with pytest.raises(TercetError, match=r"f\.nt, line 4"):
        read_file(lines + "<urn:a> <urn:r> .\n", "f.nt")
