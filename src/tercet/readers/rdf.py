"""RDF in the syntaxes of pyoxigraph. Names are IRIs without their angle brackets.

pyoxigraph is given no document loader, so JSON-LD never fetches a remote context.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from tercet.common.errors import TercetError
from tercet.graph.id_mapping import COLUMNS
from tercet.readers.columns import Edges, check_names
from tercet.readers.format import ReaderContext
from tercet.readers.nodes import build_node_frame
from tercet.readers.source import Source

# The attributes of pyoxigraph.RdfFormat, by file suffix.
RDF_SYNTAXES = {
    ".nt": "N_TRIPLES",
    ".nq": "N_QUADS",
    ".ttl": "TURTLE",
    ".trig": "TRIG",
    ".n3": "N3",
    ".jsonld": "JSON_LD",
    **dict.fromkeys((".rdf", ".rdfs", ".owl", ".xml"), "RDF_XML"),
}
_LINE_SYNTAXES = ("N_TRIPLES", "N_QUADS")
_DATASET_SYNTAXES = ("N_QUADS", "TRIG", "JSON_LD")
_RDFS = "http://www.w3.org/2000/01/rdf-schema#"
_SKOS = "http://www.w3.org/2004/02/skos/core#"
# In descending priority for each attribute.
_ATTRIBUTES_BY_PREDICATE = {
    f"{_RDFS}label": "label",
    f"{_SKOS}prefLabel": "label",
    "http://schema.org/name": "label",
    "https://schema.org/name": "label",
    "http://xmlns.com/foaf/0.1/name": "label",
    f"{_RDFS}comment": "description",
    f"{_SKOS}definition": "description",
    "http://schema.org/description": "description",
    "https://schema.org/description": "description",
    "http://purl.org/dc/terms/description": "description",
    "http://purl.obolibrary.org/obo/IAO_0000115": "description",
}
_N3_IMPLIES = "http://www.w3.org/2000/10/swap/log#implies"
_GENERATED_BLANK_ID = re.compile(r"[0-9a-f]{24,32}")  # the parser's id for an anonymous node
_LOCALE_TAG = re.compile(rb'("@[A-Za-z]+)_(?=[A-Za-z0-9])')  # as in "colour"@en_GB
_LITERAL_SCHEMA = dict.fromkeys(("id", "predicate", "text", "language"), pl.String)


@dataclass
class _Statements:
    triples: list[tuple[str, str, str]] = field(default_factory=list)
    attribute_literals: list[tuple[str, str, str, str | None]] = field(default_factory=list)
    language_counts: Counter[str | None] = field(default_factory=Counter)  # of all literals
    skipped_counts: Counter[str] = field(default_factory=Counter)  # by description


class _BlankNodeNamer:
    """Names blank nodes deterministically, and distinctly from those of earlier files."""

    def __init__(self, source: Source, reserved_names: set[str]) -> None:
        self.file_stem, self.reserved_names = source.stem, reserved_names
        self.has_anonymous_nodes = RDF_SYNTAXES[source.suffix] not in _LINE_SYNTAXES
        self.names: dict[str, str] = {}
        self.anonymous_count = self.renamed_count = 0

    def get_name(self, node_id: str) -> str:
        if name := self.names.get(node_id):
            return name
        name = f"_:{node_id}"
        if self.has_anonymous_nodes and _GENERATED_BLANK_ID.fullmatch(node_id):
            self.anonymous_count += 1
            name = f"_:{self.file_stem}#{self.anonymous_count}"
        self.renamed_count += name in self.reserved_names
        while name in self.reserved_names:
            name += f"@{self.file_stem}"
        self.names[node_id] = name
        return name


def read_rdf(source: Source, context: ReaderContext) -> Edges:
    syntax = RDF_SYNTAXES[source.suffix]
    content = source.read_bytes().removeprefix(b"\xef\xbb\xbf")
    repaired_count = 0
    while True:
        namer = _BlankNodeNamer(source, context.blank_node_names)
        try:
            statements = _parse_statements(content, syntax, namer)
            break
        except SyntaxError as error:
            # Even the lenient parser rejects an underscore in a language tag.
            content, repair_count = _LOCALE_TAG.subn(rb"\1-", content)
            if not repair_count:
                raise _build_syntax_error(source, error) from None
            repaired_count += repair_count
    context.blank_node_names.update(namer.names.values())
    triples = pl.DataFrame(statements.triples, dict.fromkeys(COLUMNS, pl.String), orient="row")
    if syntax in _DATASET_SYNTAXES:  # a triple may be in several named graphs
        triples = triples.unique(maintain_order=True)
    triples = triples.with_columns(label=True).with_row_index("line", 1)
    check_names(triples, f"{source}, triple", context)
    edges = Edges(triples, source_name=str(source))
    literal_count = statements.language_counts.total()
    if context.reads_attributes and statements.attribute_literals:
        _add_attributes(edges, statements)
        literal_count -= len(statements.attribute_literals)
    statements.skipped_counts["triples whose object is a literal"] = literal_count
    notes = [
        f"skipped {count:,} {kind}." for kind, count in statements.skipped_counts.items() if count
    ]
    notes += _describe_invalid_terms(triples, statements, repaired_count)
    if namer.renamed_count:
        notes.append(
            f"{namer.renamed_count:,} blank nodes have the label of one in another file, and are "
            "separate entities."
        )
    context.notes += [f"{source}: {note}" for note in notes]
    return edges


def _parse_statements(content: bytes, syntax: str, namer: _BlankNodeNamer) -> _Statements:
    from pyoxigraph import BlankNode, Literal, NamedNode

    def get_name(node: object) -> str:
        if isinstance(node, NamedNode):
            return node.value
        return namer.get_name(node.value) if isinstance(node, BlankNode) else str(node)

    statements = _Statements()
    for quad in _iterate_quads(content, syntax, statements.skipped_counts):
        predicate, tail = quad.predicate.value, quad.object
        if not isinstance(tail, Literal):
            statements.triples.append((get_name(quad.subject), predicate, get_name(tail)))
            continue
        statements.language_counts[tail.language] += 1
        # Naming a blank node here would change the numbers of the anonymous nodes in the facts.
        if predicate in _ATTRIBUTES_BY_PREDICATE and isinstance(head := quad.subject, NamedNode):
            statements.attribute_literals.append((head.value, predicate, tail.value, tail.language))
    return statements


def _iterate_quads(content: bytes, syntax: str, skipped_counts: Counter[str]) -> Iterator[Any]:
    """The asserted statements. Counts the others, and recoverable errors, in `skipped_counts`."""
    from pyoxigraph import BlankNode, RdfFormat, parse

    quads = parse(content, getattr(RdfFormat, syntax), base_iri="file:///", lenient=True)
    while True:
        try:
            if syntax != "N3":
                yield from quads
                return
            for quad in quads:
                if isinstance(quad.graph_name, BlankNode) or quad.predicate.value == _N3_IMPLIES:
                    skipped_counts["statements of N3 formulas"] += 1
                else:
                    yield quad
            return
        except SyntaxError as error:
            if syntax == "N3" and "are not allowed in regular RDF" in error.msg:
                skipped_counts["statements of N3 formulas"] += 1
            elif syntax in _LINE_SYNTAXES and "escape" in error.msg:
                skipped_counts["lines with an invalid escape sequence"] += 1
            else:
                raise


def _build_syntax_error(source: Source, error: SyntaxError) -> TercetError:
    if "remote context" in error.msg:
        return TercetError(
            f"{source} refers to a remote JSON-LD context, which Tercet never fetches. Replace "
            "the address in @context by the context itself."
        )
    location = f"{source}, line {error.lineno}" if error.lineno else str(source)
    message = f"{location}: {error.msg}"
    if RDF_SYNTAXES[source.suffix] == "RDF_XML":
        message += (
            f". A {source.suffix} file is read as RDF/XML. Turtle needs the suffix .ttl, and "
            "OWL/XML must be converted."
        )
    return TercetError(message)


def _add_attributes(edges: Edges, statements: _Statements) -> None:
    """Prefer English or untagged literals, then the higher-priority predicate."""
    literals = pl.DataFrame(statements.attribute_literals, _LITERAL_SCHEMA, orient="row")
    predicate = pl.col("predicate")
    is_foreign = ~pl.col("language").fill_null("en").str.contains("(?i)^en(-|$)")
    literals = literals.sort(
        is_foreign, predicate.cast(pl.Enum(list(_ATTRIBUTES_BY_PREDICATE))), "text"
    )
    attribute = predicate.replace_strict(_ATTRIBUTES_BY_PREDICATE)
    nodes = literals.select(
        "id",
        label=pl.when(attribute == "label").then("text"),
        description=pl.when(attribute == "description").then("text"),
    )
    edges.nodes.append(build_node_frame(nodes))
    is_relation = pl.col("id").is_in(edges.triples["relation"].unique().implode())
    labels = nodes.filter(is_relation).select("id", "label").drop_nulls()
    edges.relation_labels = dict(labels.unique("id", keep="first").iter_rows())


def _describe_invalid_terms(
    triples: pl.DataFrame, statements: _Statements, repaired_tag_count: int
) -> list[str]:
    from pyoxigraph import Literal, NamedNode

    notes = []
    names = pl.concat([triples[column] for column in COLUMNS])
    # Only IRIs with an unusual form are validated one by one.
    is_common_form = names.str.contains(r"^(_:|[a-z]+:[\w/.~:,()+=&?-]*(#[\w/.~:-]*)?$)")
    is_common_form |= names.str.contains(r"^\S+ <\S+> ")  # a quoted triple
    unusual_names = names.filter(~is_common_form).unique(maintain_order=True)
    if invalid_iris := [name for name in unusual_names if not _is_accepted(NamedNode, name)]:
        notes.append(
            f"{len(invalid_iris):,} IRIs such as {invalid_iris[0][:80]!r} are invalid, and are "
            "used as they are."
        )
    invalid_tag_count = repaired_tag_count + sum(
        count
        for tag, count in statements.language_counts.items()
        if tag and not _is_accepted(lambda value: Literal("", language=value), tag)
    )
    if invalid_tag_count:
        notes.append(f"{invalid_tag_count:,} literals have an invalid language tag.")
    return notes


def _is_accepted(construct: Callable[[str], object], value: str) -> bool:
    try:
        construct(value)
    except ValueError:
        return False
    return True
