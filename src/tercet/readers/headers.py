"""Header conventions: which column title denotes which role.

A pattern is a regular expression for a whole title in lower case, with or without its punctuation.
A role's patterns are in descending priority.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

Patterns = tuple[str, ...]

_ID_SUFFIX = "(s|entity|node|id|iri|uri)"
_NAME_SUFFIX = "(name|label)"
_NEO4J_ID = r"[^,;|\t]*:{}id(\([^()]*\))?(\{{.*\}})?"


def _add_suffixes(suffixes: Patterns, *tiers: str) -> Patterns:
    """Each tier of alternative words, followed by its longer words with each of `suffixes`."""
    patterns = []
    for tier in tiers:
        stems = "|".join(word for word in tier.split("|") if len(word) > 1)
        patterns += [tier, *(f"({stems}){suffix}" for suffix in suffixes)]
    return tuple(patterns)


_ENTITY_SUFFIXES = (_ID_SUFFIX, _NAME_SUFFIX, "type")
_RELATION_SUFFIXES = ("type", _ID_SUFFIX, _NAME_SUFFIX)
_EXPLICIT_RELATION = _add_suffixes(
    _RELATION_SUFFIXES, "relation|predicate", "r|p|rel|pred|relationship|property|edge|link|verb"
)
_RELATION = _EXPLICIT_RELATION + _add_suffixes(_RELATION_SUFFIXES, "type|label")


@dataclass(frozen=True)
class Convention:
    name: str
    head: Patterns
    relation: Patterns
    tail: Patterns
    requires_relation: bool = True  # if False, the file's name may be the relation
    has_node_rows: bool = False  # whether the rows without a head describe nodes
    has_ids_per_type: bool = False  # whether an id is unique only among the nodes of its type


NEO4J = Convention(
    "Neo4j import",
    (_NEO4J_ID.format("start_"),),
    (r".*:type", *_RELATION),
    (_NEO4J_ID.format("end_"),),
    requires_relation=False,
)
# Gephi's titles are generic. It is recognized by these values in its `Type` column.
GEPHI_DIRECTIONS = ("directed", "undirected", "mixed")
GEPHI = Convention(
    "Gephi", ("source",), (*_EXPLICIT_RELATION, "kind", "label", "type"), ("target",)
)
GENERIC = Convention(
    "generic",
    _add_suffixes(
        _ENTITY_SUFFIXES,
        "head|subject",
        "h|s|subj|sub|source|src|from|start|lhs|entity1|ent1|e1|node1",
    ),
    _RELATION,
    _add_suffixes(
        _ENTITY_SUFFIXES,
        "tail|object",
        "t|o|obj|target|tgt|dst|dest|destination|to|end|rhs|entity2|ent2|e2|node2",
    ),
)
EDGE_LIST = Convention(
    "edge list",
    _add_suffixes(_ENTITY_SUFFIXES[:2], "head|subject", "source|src|from"),
    _RELATION,
    _add_suffixes(_ENTITY_SUFFIXES[:2], "tail|object", "target|tgt|dst|dest|destination|to"),
    requires_relation=False,
)
# The first convention that matches a header applies.
CONVENTIONS = (
    NEO4J,
    Convention("APOC CSV export", ("_start",), ("_type",), ("_end",), has_node_rows=True),
    Convention("APOC JSON export", (r"start\.id",), ("label",), (r"end\.id",), has_node_rows=True),
    Convention("KGX", ("subject",), ("predicate",), ("object",)),
    Convention("SSSOM", ("subjectid",), ("predicateid",), ("objectid",)),
    Convention("KGTK", ("node1",), (*_EXPLICIT_RELATION, "label"), ("node2",)),
    Convention("PrimeKG", ("xid", "xindex"), _RELATION, ("yid", "yindex"), has_ids_per_type=True),
    Convention("Hetionet", ("source",), ("metaedge",), ("target",)),
    GENERIC,
    EDGE_LIST,
)
PANDAS_INDEX_TITLES = ("", "Unnamed: 0")

TRUTH_TITLES = _add_suffixes(
    (_ID_SUFFIX, _NAME_SUFFIX, "type"),
    "label|truth",
    "istrue|true|y|class|correct|valid|isvalid|gold",
)
NEGATION_TITLES = ("(is)?negated(:boolean)?|negation|predicatemodifier",)
WEIGHT_TITLES = ("(edge|properties)?weight|weight:.*", "confidence(score)?|confidence:.*")
# `{}` stands for the stem of the title that is described: `x` for `x_id`, so `x_name` matches.
_ATTRIBUTE_TITLES = {
    "label": ("{}(properties)?name", "{}(label|title)", "display{}"),
    "type": ("{}(type|category|kind|class|labels)",),
    "description": ("{}(description|definition)",),
}

NODE_TITLES = {
    "id": (
        _NEO4J_ID.format(""),
        "(node|entity)?id",
        "node|entity|iri|uri|curie|key|identifier",
        r".*[\s_.-]id",
    ),
    "type": (r".*:label", "(node|entity)?(types?|category|categories|kind|class)|labels"),
    "label": (
        "(node|entity|properties|display)?name|name:.*",
        "(node|entity|pref|preferred|rdfs|properties)?(label|title)|title:.*",
        r".*[\s_.-](name|label|title)",
    ),
    "description": (
        "(node|entity|properties)?(description|definition|desc)|description:.*",
        "comment|summary|abstract|text",
    ),
}
# Titles that are also common relation names. KGTK has both a column and a relation `label`.
_RELATION_LIKE_TITLES = ("label", "type", "relation", "relationship", "predicate", "property")


class HeaderMatch(NamedTuple):
    convention: Convention
    candidates: dict[str, list[int]]  # by role, the columns that match it equally well


def find_columns(
    titles: Sequence[str], patterns_by_role: Mapping[str, Patterns]
) -> dict[str, list[int]]:
    """The indices of the `titles` that best match each role. An earlier role has priority."""
    spellings = {
        index: (title.strip().casefold(), _remove_punctuation(title))
        for index, title in enumerate(titles)
    }
    candidates = {}
    for role, patterns in patterns_by_role.items():
        for pattern in patterns:
            matches = re.compile(pattern).fullmatch
            if indices := [i for i, forms in spellings.items() if any(map(matches, forms))]:
                candidates[role] = indices
                spellings = {i: forms for i, forms in spellings.items() if i not in indices}
                break
    return candidates


def find_triple_columns(titles: Sequence[str], convention: Convention) -> dict[str, list[int]]:
    roles = {"head": convention.head, "relation": convention.relation, "tail": convention.tail}
    return find_columns(titles, roles)


def match_header(
    titles: Sequence[str], conventions: Sequence[Convention] = CONVENTIONS
) -> HeaderMatch | None:
    for convention in conventions:
        if not find_columns(titles, {"head": convention.head}):
            continue
        candidates = find_triple_columns(titles, convention)
        if "tail" in candidates and ("relation" in candidates or not convention.requires_relation):
            return HeaderMatch(convention, candidates)
    return None


def get_attribute_titles(title: str, attribute: str) -> Patterns:
    """The patterns for the `attribute` (label, type or description) of the column `title`."""
    stem = re.sub(f"(?<=.)({_ID_SUFFIX}|{_NAME_SUFFIX}|index)$", "", _remove_punctuation(title))
    return tuple(pattern.format(stem) for pattern in _ATTRIBUTE_TITLES[attribute])


def get_id_space(title: str) -> str | None:
    """`Gene` for the Neo4j titles `:START_ID(Gene)` and `geneId:ID(Gene)`."""
    match = re.search(r"(?i):(?:start_|end_)?id\(([^()]+)\)", title)
    return match[1] if match else None


def is_edge_header(cells: list[str], rows: Sequence[list[str]] = ()) -> bool:
    """Whether `cells` are the titles of a table of triples, and not a fact among its `rows`."""
    other_rows = [row for row in rows if row != cells]
    if rows and _is_pandas_header(cells, rows[rows.index(cells) + 1 :]):
        return True
    if not (match := match_header(cells)):
        return False
    recurring_cells = {cell for row in other_rows for cell in row if cell.strip()} & set(cells)
    if match.convention is EDGE_LIST:
        rows_above = rows[: rows.index(cells)] if rows else ()
        return not recurring_cells and all(len(row) != len(cells) for row in rows_above)
    # In a graph with a relation named `r`, the row `h r t` is a fact.
    if any(row[1:2] == cells[1:2] for row in other_rows):
        return cells[1].casefold() in _RELATION_LIKE_TITLES and recurring_cells == {cells[1]}
    return True


def is_node_header(cells: list[str], rows: Sequence[list[str]] = ()) -> bool:
    """Whether `cells` are the titles of a node table. Has the signature of `is_edge_header`."""
    if has_neo4j_id(cells):
        return True
    match = match_header(cells)
    if match and not match.convention.has_node_rows:
        return False
    # A row of data, such as `Q5 name`, rarely has two titles.
    return len(find_columns(cells, NODE_TITLES)) >= 2


def has_neo4j_id(titles: Sequence[str]) -> bool:
    return bool(find_columns(titles, {"id": NODE_TITLES["id"][:1]}))


def _is_pandas_header(cells: list[str], rows_below: Sequence[list[str]]) -> bool:
    """Whether `cells` start with the title of an index, and most `rows_below` with a number."""
    if len(cells) < 4 or cells[0].strip() not in PANDAS_INDEX_TITLES or not all(cells[1:]):
        return False
    return 2 * sum(row[0].strip()[:1].isdecimal() for row in rows_below) > len(rows_below)


def _remove_punctuation(title: str) -> str:
    return re.sub(r"[\W_]", "", title.casefold())
