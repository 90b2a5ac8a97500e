"""Explanations of a triple: the rules that conclude it, each with one grounding."""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray
from torch import Tensor

from tercet.graph.graph import Side
from tercet.rules.adjacency import AdjacencyIndex
from tercet.rules.engine import MAX_QUERY_COST, RuleEngine, RuleMatches
from tercet.rules.grounding import convert_edges_to_triples
from tercet.rules.language import NONE, Rules, reverse_bodies
from tercet.rules.matching import NEGATED_RULE_COLUMN
from tercet.rules.path_search import DEFAULT_MAX_EDGES, create_path_buffer, find_path


@dataclass
class Explanation:
    rule: Rules  # of length 1
    facts: Tensor  # [body length, 3]


def find_explanations(
    engine: RuleEngine, triples: Tensor, side: Side, count: int
) -> list[list[Explanation]]:
    """For each triple as the answer on `side`: its top `count` rules, then its top negated rule."""
    triples, columns = triples.cpu(), [*range(count), NEGATED_RULE_COLUMN]
    directed_rules = np.empty((len(triples), len(columns)), np.int64)

    def collect_rules(
        matches: RuleMatches, triple_indices: ndarray, lanes: ndarray, answers: ndarray
    ) -> None:
        directed_rules[triple_indices] = matches.get_cells(lanes, answers)[:, columns]

    def explain_triple(triple: Tensor, rule_indices: ndarray) -> list[Explanation]:
        rules = (engine.rules[[index]] for index in rule_indices[rule_indices != NONE])
        return list(
            filter(None, (_ground_rule(rule, engine.edges, triple, side) for rule in rules))
        )

    engine.apply_to_triples(triples.numpy(), side, collect_rules)
    return list(map(explain_triple, triples, engine.rule_indices[directed_rules], strict=True))


def _ground_rule(
    rule: Rules, edges: AdjacencyIndex, triple: Tensor, side: Side
) -> Explanation | None:
    """One grounding of `rule` that concludes `triple`, or None if the search finds none."""
    head, _, tail = triple.tolist()
    source, target = (tail, head) if rule.head[0] % 2 else (head, tail)
    body = rule.body[0, : rule.lengths[0]]
    if rule.closed[0]:
        path = _find_closed_path(edges, body, source, target, side)
    else:
        end, answer = int(rule.end[0]), int(rule.answer[0])
        path = _search_path(edges, body, source, end, answer, DEFAULT_MAX_EDGES)
    if path is None:
        return None
    return Explanation(rule, convert_edges_to_triples(path[:-1], body, path[1:]))


def _find_closed_path(
    edges: AdjacencyIndex, body: ndarray, source: int, target: int, side: Side
) -> ndarray | None:
    if len(body) == 1:  # The edge may be a self-loop, which `find_path` rejects.
        ends = np.array([source, target])
        return ends if edges.contains_edges(body, ends[:1], ends[1:])[0] else None
    if (path := _search_path(edges, body, source, target, NONE, DEFAULT_MAX_EDGES)) is not None:
        return path
    # A hub exhausted the default limit. Inference traversed the body from the query's anchor, so a
    # search from there costs no more than inference did.
    if side == Side.TAIL:
        return _search_path(edges, body, source, target, NONE, MAX_QUERY_COST)
    path = _search_path(edges, reverse_bodies(body[None])[0], target, source, NONE, MAX_QUERY_COST)
    return None if path is None else path[::-1]


def _search_path(
    edges: AdjacencyIndex,
    body: ndarray,
    source: int,
    end: int,
    excluded: int,
    max_edges: int | np.int64,
) -> ndarray | None:
    """The entities [len(body) + 1] on the path that `find_path` finds."""
    path = create_path_buffer()
    path[0] = source
    return path[: len(body) + 1] if find_path(edges, body, end, excluded, path, max_edges) else None
