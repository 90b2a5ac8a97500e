"""The three rule types of Wang et al. 2019, counted exactly."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from numpy import ndarray
from pydantic import Field

from tercet.common.settings import Settings
from tercet.graph.graph import Graph
from tercet.kernels import jit
from tercet.kernels.key_encoding import KeyEncoding
from tercet.kernels.keys import find_lower_bound
from tercet.kernels.threads import map_in_threads
from tercet.rules.concepts import ConceptHierarchy
from tercet.rules.counting import count_all_conclusions, measure_rules
from tercet.rules.grounding import index_training_facts
from tercet.rules.language import NONE, Rules, encode_directed_relation

_INFERENCE, _ANTISYMMETRY, _TRANSITIVITY = range(3)  # in the order of the fields of Thresholds
_BODY, _SUPPORT, _LAST_PAIR = range(3)  # columns of the table of `_count_triangles`


class Thresholds(Settings):
    """The minimum confidence of each rule type; None excludes the type."""

    inference: float | None = Field(default=0.5, ge=0, le=1)  # r2(X, Y) <= r1(X, Y)
    antisymmetry: float | None = Field(default=0.5, ge=0, le=1)  # r2(X, Y) <= r1(Y, X)
    transitivity: float | None = Field(default=0.6, ge=0, le=1)  # r3(X, Y) <= r1(X, A), r2(A, Y)


def mine_typed_rules(
    graph: Graph,
    thresholds: Thresholds,
    min_support: int = 2,
    is_a: Iterable[Sequence[str]] | None = None,
) -> Rules:
    """Rules weighted and sorted by confidence. For `is_a`, see ConceptHierarchy."""
    rules = generate_typed_candidates(graph, min_support, thresholds.transitivity is not None)
    edges = index_training_facts(graph)
    confidence = rules.support / count_all_conclusions(edges, rules, np.inf, seed=0)
    is_inverse = rules.body[:, 0] % 2 == 1
    types = np.select([rules.lengths == 2, is_inverse], [_TRANSITIVITY, _ANTISYMMETRY], _INFERENCE)
    min_confidences = np.array(list(thresholds.model_dump().values()), float)  # None becomes NaN
    is_selected = confidence >= min_confidences[types]

    fact_counts = edges.count_edges_by_relation()[::2]
    hierarchy = ConceptHierarchy(graph.relations, is_a)
    for index in np.flatnonzero(is_selected & (types == _INFERENCE)):
        premise, conclusion = rules.body[index, 0] // 2, rules.head[index] // 2
        is_selected[index] = _is_preferred_direction(hierarchy, fact_counts, premise, conclusion)
    rules = measure_rules(rules[is_selected], edges, np.inf)
    return replace(rules, weight=rules.confidence).sort_by_weight()


def _is_preferred_direction(
    hierarchy: ConceptHierarchy, fact_counts: ndarray, premise: int, conclusion: int
) -> bool:
    """From the specific relation to the general one, or else the more confident direction."""
    is_generalization = hierarchy.is_more_specific(premise, conclusion)
    if is_generalization != hierarchy.is_more_specific(conclusion, premise):
        return is_generalization
    # Both directions have the same support, so the smaller premise has the higher confidence.
    return fact_counts[premise] <= fact_counts[conclusion]


def generate_typed_candidates(
    graph: Graph, min_support: int, include_transitivity: bool = True
) -> Rules:
    """Every rule of the three types that concludes `min_support` facts. Only `support` is set."""
    facts = pl.DataFrame(graph.train.numpy(), ["head", "relation", "tail"], orient="row").unique()
    parts = [_count_single_atom_rules(facts, is_inverse) for is_inverse in (False, True)]
    if include_transitivity:
        parts += _count_transitivity_rules(
            facts.to_numpy(), len(graph.entities), len(graph.relations)
        )
    rules = Rules.concatenate(parts)
    return rules[rules.support >= min_support]


def _count_single_atom_rules(facts: pl.DataFrame, is_inverse: bool) -> Rules:
    ends = ["head", "tail"]
    pairs = facts.lazy().join(
        facts.lazy(), left_on=ends, right_on=ends[::-1] if is_inverse else ends, suffix="_premise"
    )
    # A self-loop joined with itself is no evidence of symmetry.
    pairs = pairs.filter(
        (pl.col("relation") != pl.col("relation_premise")) | (pl.col("head") != pl.col("tail"))
    )
    counts = pairs.group_by("relation", "relation_premise").len()
    counts = counts.sort("relation", "relation_premise")
    conclusions, premises, support = counts.collect(engine="streaming").to_numpy().T
    bodies = encode_directed_relation(premises, is_inverse)[:, None]
    rules = Rules.build(encode_directed_relation(conclusions), bodies, support=support)
    return rules[rules.head != rules.body[:, 0]]


def _count_transitivity_rules(
    facts: ndarray, entity_count: int, relation_count: int
) -> list[Rules]:
    """One set of rules for each head relation."""
    facts = facts[facts[:, 0] != facts[:, 2]]
    heads, relations, tails = facts.T
    encoding = KeyEncoding(entity_count, relation_count)
    outgoing_keys = np.sort(encoding.encode_ids(heads, tails, relations))
    incoming_keys = np.sort(encoding.encode_ids(tails, heads, relations))
    order = relations.argsort()
    boundaries = relations[order].searchsorted(np.arange(1, relation_count))
    facts_by_relation = np.split(facts[order], boundaries)

    def count_for_relation(relation: int) -> Rules:
        pairs = np.ascontiguousarray(facts_by_relation[relation][:, ::2])
        table = _count_triangles(pairs, outgoing_keys, incoming_keys, entity_count, relation_count)
        table = table[table[:, _BODY].argsort()]
        bodies = encode_directed_relation(np.stack(np.divmod(table[:, _BODY], relation_count), 1))
        rule_heads = np.full(len(table), encode_directed_relation(relation))
        return Rules.build(rule_heads, bodies, support=table[:, _SUPPORT])

    return map_in_threads(count_for_relation, range(relation_count))


@jit.without_gil
def _count_triangles(
    pairs: ndarray, outgoing: ndarray, incoming: ndarray, entity_count: int, relation_count: int
) -> ndarray:
    """For each body r1(X, A), r2(A, Y), the number of `pairs` [n, 2] that it connects.

    `outgoing` holds the sorted keys (X, A, r1), and `incoming` those of (Y, A, r2). A body is
    encoded as r1 * relation_count + r2.
    """
    # The placeholder entry lets Numba infer the dictionary's type.
    rows_by_body, table = {NONE: NONE}, np.empty((64, 3), np.int64)
    stride = entity_count * relation_count
    for pair in range(len(pairs)):
        out_prefix, in_prefix = pairs[pair, 0] * stride, pairs[pair, 1] * stride
        out_index = np.searchsorted(outgoing, out_prefix)
        out_stop = np.searchsorted(outgoing, out_prefix + stride)
        in_index = np.searchsorted(incoming, in_prefix)
        in_stop = np.searchsorted(incoming, in_prefix + stride)
        while out_index < out_stop and in_index < in_stop:
            # A leapfrog join on the middle entity, so that a hub costs only a binary search.
            out_middle = (outgoing[out_index] - out_prefix) // relation_count
            in_middle = (incoming[in_index] - in_prefix) // relation_count
            if out_middle < in_middle:
                key = out_prefix + in_middle * relation_count
                out_index = find_lower_bound(outgoing, key, out_index, out_stop)
            elif in_middle < out_middle:
                key = in_prefix + out_middle * relation_count
                in_index = find_lower_bound(incoming, key, in_index, in_stop)
            else:
                key = in_prefix + (in_middle + 1) * relation_count
                first_relation = outgoing[out_index] % relation_count
                for i in range(in_index, find_lower_bound(incoming, key, in_index, in_stop)):
                    body = first_relation * relation_count + incoming[i] % relation_count
                    if body not in rows_by_body:
                        row = len(rows_by_body) - 1
                        if row == len(table):
                            table = np.concatenate((table, table))
                        rows_by_body[body], table[row, _BODY] = row, body
                        table[row, _SUPPORT], table[row, _LAST_PAIR] = 0, NONE
                    row = rows_by_body[body]
                    table[row, _SUPPORT] += table[row, _LAST_PAIR] != pair
                    table[row, _LAST_PAIR] = pair
                out_index += 1
    return table[: len(rows_by_body) - 1]
