"""Selection of the ground rules to train on, as set by `inject.ground`."""

from collections.abc import Sequence
from dataclasses import fields

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tercet.graph.graph import Graph
from tercet.inject.settings import GroundingMode
from tercet.rules.adjacency import AdjacencyIndex
from tercet.rules.grounding import Groundings, ground_rules, index_training_facts
from tercet.rules.language import Rules, encode_directed_relation

_MAX_STORED = 10**6  # groundings; beyond this, each rule's groundings are sampled
_MAX_SEARCHED = 10**7  # groundings that are searched for new conclusions
_COLUMNS = [field.name for field in fields(Groundings)]


def sample_groundings(
    rules: Rules, graph: Graph, mode: GroundingMode, seed: int
) -> list[Groundings]:
    """Ground `rules`, which are sorted by descending weight, on the training facts.

    `mode` selects the groundings:

    - "premises": all whose premises are facts.
    - "new": of those, the one of the first rule for each conclusion that is not a fact.
    - "either": as "premises". Single-atom rules are also grounded on the entity pairs for which
      only the conclusion is a fact, and on random pairs.
    """
    edges = index_training_facts(graph)
    budget = _MAX_SEARCHED if mode == "new" else _MAX_STORED
    chunks = ground_rules(rules, edges, budget // max(len(rules), 1) + 1, seed)
    if mode == "new":
        new_chunks = [select_groundings(chunk, _find_new_rows(chunk, edges)) for chunk in chunks]
        return _deduplicate_conclusions(new_chunks, rules, edges.entity_count)
    if mode == "either":
        return [*chunks, *_ground_on_other_pairs(rules, graph, edges, seed)]
    return list(chunks)


def select_groundings(groundings: Groundings, mask: ndarray) -> Groundings:
    return Groundings(*(getattr(groundings, name)[mask] for name in _COLUMNS))


def concatenate_groundings(chunks: Sequence[Groundings]) -> Groundings:
    return Groundings(*(torch.cat([getattr(chunk, name) for chunk in chunks]) for name in _COLUMNS))


def _find_new_rows(groundings: Groundings, edges: AdjacencyIndex) -> ndarray:
    """Return a mask of the `groundings` whose conclusion is not in `edges`."""
    heads, relations, tails = groundings.conclusions.numpy().T
    return ~edges.contains_edges(encode_directed_relation(relations), heads, tails)


def _deduplicate_conclusions(
    chunks: list[Groundings], rules: Rules, entity_count: int
) -> list[Groundings]:
    """Keep the grounding of the first rule for each conclusion, and at most `_MAX_STORED` in all.

    A conclusion and its negation are distinct.
    """
    if not chunks:
        return []
    rule_indices = np.concatenate([chunk.rule_indices for chunk in chunks])
    keys = np.concatenate([_encode_conclusions(chunk, rules, entity_count) for chunk in chunks])
    order = rule_indices.argsort(kind="stable")
    _, first_indices = np.unique(keys[order], return_index=True)
    is_selected = np.zeros(len(order), bool)
    is_selected[order[np.sort(first_indices)[:_MAX_STORED]]] = True
    masks = np.split(is_selected, np.cumsum([len(chunk.rule_indices) for chunk in chunks])[:-1])
    return list(map(select_groundings, chunks, masks, strict=True))


def _encode_conclusions(groundings: Groundings, rules: Rules, entity_count: int) -> ndarray:
    """Return an integer key for each conclusion and its negation flag."""
    heads, relations, tails = groundings.conclusions.numpy().T
    signed_relations = 2 * relations + rules.negated[groundings.rule_indices.numpy()]
    return (signed_relations * entity_count + heads) * entity_count + tails


def _ground_on_other_pairs(
    rules: Rules, graph: Graph, edges: AdjacencyIndex, seed: int
) -> list[Groundings]:
    """Ground the single-atom `rules` on entity pairs whose premise need not be a fact.

    These are the pairs for which only the conclusion is a fact, plus one random training pair for
    each pair that has the premise or the conclusion.
    """
    generator = np.random.default_rng(seed)
    training_pairs = graph.train[:, ::2].unique(dim=0)
    edge_counts = edges.count_edges_by_relation()
    (rule_indices,) = np.where(rules.closed & (rules.lengths == 1))
    limit = _MAX_STORED // (4 * max(len(rule_indices), 1)) + 1
    chunks = []
    for rule_index in rule_indices:
        head, premise = int(rules.head[rule_index]), int(rules.body[rule_index, 0])
        pairs = _find_conclusion_only_pairs(head, premise, edges, limit)
        random_count = len(pairs) + min(edge_counts[premise], limit)
        random_pairs = training_pairs[generator.integers(len(training_pairs), size=random_count)]
        pairs = torch.cat([pairs, random_pairs])
        premises, conclusions = _build_atoms(pairs, premise), _build_atoms(pairs, head)
        indices = torch.full((len(pairs),), rule_index)
        chunks.append(Groundings(indices, premises[:, None], conclusions))
    return chunks


def _find_conclusion_only_pairs(
    head: int, premise: int, edges: AdjacencyIndex, limit: int
) -> Tensor:
    """Return the pairs [n, 2], among about `limit` with an edge `head`, that lack `premise`."""
    converse = Rules.build([premise], [[head]])
    chunks = [chunk.premises[:, 0, ::2] for chunk in ground_rules(converse, edges, limit)]
    pairs = torch.cat([torch.empty(0, 2, dtype=torch.int64), *chunks])
    sources, targets = pairs.numpy().T
    return pairs[~edges.contains_edges(np.full(len(pairs), premise), sources, targets)]


def _build_atoms(pairs: Tensor, directed_relation: int) -> Tensor:
    """Return the triples [n, 3] that link each of `pairs` [n, 2] by `directed_relation`."""
    heads, tails = (pairs.flip(1) if directed_relation & 1 else pairs).unbind(1)
    return torch.stack([heads, torch.full_like(heads, directed_relation >> 1), tails], dim=1)
