"""An is-a hierarchy of relations and their types, which orients Wang et al.'s inference rules."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from tercet.common.errors import TercetError, build_unknown_name_error
from tercet.readers import Source
from tercet.rules.reading import read_rule_lines

_FREEBASE_NAME = re.compile(r"/(?P<domain>[^/]+)/(?P<type>[^/]+)/")  # /domain/type/property
_SEPARATORS = "\t;,| "  # in order of preference


class ConceptHierarchy:
    def __init__(
        self, relations: Sequence[str], is_a: Iterable[Sequence[str]] | None = None
    ) -> None:
        """`is_a` holds (specific, general) names. By default a type is a kind of its domain."""
        if is_a is None:
            matches = filter(None, map(_FREEBASE_NAME.match, relations))
            is_a = [(match["type"], match["domain"]) for match in matches]
        self._relations = relations
        self._parents = defaultdict[str, set[str]](set)
        for specific, general in is_a:
            self._parents[specific] |= {general} - {specific}
        self._ancestors: dict[int, set[str]] = {}

    def is_more_specific(self, relation: int, other_relation: int) -> bool:
        """Whether `relation` or its type descends from `other_relation` or its type."""
        if relation not in self._ancestors:
            self._ancestors[relation] = self._find_ancestors(relation)
        return bool(self._ancestors[relation] & _get_concepts(self._relations[other_relation]))

    def _find_ancestors(self, relation: int) -> set[str]:
        ancestors, frontier = set[str](), _get_concepts(self._relations[relation])
        while frontier:
            frontier = {parent for name in frontier for parent in self._parents[name]} - ancestors
            ancestors |= frontier
        return ancestors


def read_is_a(path: Path, relations: Sequence[str], encoding: str) -> list[list[str]]:
    """The (specific, general) pairs of names in `path`, one per line."""
    lines, _ = read_rule_lines(Source(path), encoding)
    pairs = []
    for line, text in lines.select("line", "text").iter_rows():
        separator = next(separator for separator in _SEPARATORS if separator in text + " ")
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
        if len(names := [cell.strip() for cell in cells if cell.strip()]) != 2:
            raise TercetError(f"{path}, line {line}: expected two names, the specific one first.")
        pairs.append(names)
    concepts = set().union(*map(_get_concepts, relations))
    if not any(concepts.intersection(pair) for pair in pairs):
        hint = build_unknown_name_error("relation or type", pairs[-1][0], concepts) if pairs else ""
        raise TercetError(f"{path} names no relation or type of this graph. {hint}")
    return pairs


def _get_concepts(relation: str) -> set[str]:
    """The relation's name, and its type if it is a Freebase name."""
    return {relation, match["type"]} if (match := _FREEBASE_NAME.match(relation)) else {relation}
