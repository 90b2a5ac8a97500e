"""Rules from embeddings: EmbedRule (Yang et al. 2015) and KALE's ranking (Guo et al. 2016)."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from tercet.common.errors import TercetError
from tercet.common.settings import Settings
from tercet.graph.graph import Graph
from tercet.rules.adjacency import AdjacencyIndex
from tercet.rules.counting import measure_rules
from tercet.rules.grounding import ground_rules, index_training_facts
from tercet.rules.language import Rules, encode_directed_relation
from tercet.rules.typed import generate_typed_candidates

MAX_MULTIPLICATIONS = 10**13
_TOP_K_OVERHEAD = 300  # the cost of top-k selection per distance, in multiplications
_CHUNK_FLOATS = 2**23  # in memory at a time
_GROUNDINGS_PER_RULE = 200  # sampled to estimate a rule's truth value

# Maps paths of directed relations [n, length] to their composed embeddings [n, size].
ComposePaths = Callable[[Tensor], Tensor]


class ReadoutSettings(Settings):
    method: Literal["auto", "embedrule", "truth"] = "auto"
    lengths: list[Literal[1, 2, 3]] = Field(default=[2], min_length=1)
    nearest: PositiveInt = 100
    max_distance: PositiveFloat | None = None
    cut_at_gap: bool = True
    min_facts: PositiveInt = 1
    truest: PositiveInt = 100


def extract_composition_rules(
    compose_paths: ComposePaths, edges: AdjacencyIndex, settings: ReadoutSettings
) -> Rules:
    """EmbedRule: the paths whose embedding is nearest to a relation's, sorted by confidence."""
    shares_source = _find_shared_sources(edges, settings.min_facts)
    parts = []
    for length in sorted(set(settings.lengths)):
        distances, bodies = _find_nearest_bodies(
            compose_paths, shares_source, length, settings.nearest
        )
        is_selected = _select_by_distance(distances, settings)
        heads = encode_directed_relation(is_selected.nonzero()[:, 0].numpy())
        parts.append(Rules.build(heads, bodies[is_selected].numpy()))
    rules = measure_rules(Rules.concatenate(parts), edges)
    return replace(rules, weight=rules.confidence)[rules.support > 0].sort_by_weight()


def _find_shared_sources(edges: AdjacencyIndex, min_facts: int) -> Tensor:
    """[2R, 2R]: whether two directed relations, each with `min_facts`, have a common source."""
    is_frequent = edges.count_edges_by_relation() >= min_facts
    bitsets = edges.source_bitsets
    intersects = np.stack([(bitsets & bitset).any(1) for bitset in bitsets])
    return torch.from_numpy(intersects & is_frequent & is_frequent[:, None])


def _select_by_distance(distances: Tensor, settings: ReadoutSettings) -> Tensor:
    """A mask of the sorted `distances` [R, nearest] that pass `max_distance` and `cut_at_gap`."""
    is_selected = distances < (settings.max_distance or torch.inf)
    if settings.cut_at_gap and settings.nearest > 1:
        gaps = distances.diff(dim=1).where(is_selected[:, 1:], 0)
        last_ranks = gaps.argmax(1).where(gaps.any(1), settings.nearest)
        is_selected &= torch.arange(settings.nearest) <= last_ranks[:, None]
    return is_selected


def _find_nearest_bodies(
    compose_paths: ComposePaths, shares_source: Tensor, length: int, count: int
) -> tuple[Tensor, Tensor]:
    """For each relation, ascending distances [R, count] and their bodies [R, count, length]."""
    directed_relations = torch.arange(len(shares_source))
    can_follow = shares_source[directed_relations ^ 1]  # [previous, next]
    head_embeddings = compose_paths(directed_relations[::2, None])
    relation_count, embedding_size = head_embeddings.shape
    _check_search_cost(shares_source, can_follow, length, embedding_size)
    top_distances = torch.full((relation_count, count), torch.inf)
    top_bodies = torch.zeros(relation_count, count, length, dtype=torch.int64)
    for first_relation in directed_relations[shares_source.diagonal()]:
        heads = shares_source[first_relation, ::2].nonzero()[:, 0]
        chunk_size = _CHUNK_FLOATS // (embedding_size + len(heads))
        for bodies in _enumerate_bodies(first_relation.view(1, 1), can_follow, length, chunk_size):
            # [bodies, heads]: the body ends at a tail of the head, and does not contain the head.
            is_valid = can_follow[bodies[:, -1]][:, encode_directed_relation(heads, 1)]
            is_valid &= (bodies[:, :, None] // 2 != heads).all(1)
            has_head = is_valid.any(1)
            bodies, is_valid = bodies[has_head], is_valid[has_head]
            if not len(bodies):
                continue
            distances = torch.cdist(head_embeddings[heads], compose_paths(bodies))
            distances = torch.cat([top_distances[heads], distances.where(is_valid.T, torch.inf)], 1)
            top_distances[heads], indices = distances.topk(count, largest=False)
            # An index below `count` refers to the previous top bodies, any other to `bodies`.
            old_bodies = top_bodies[heads[:, None], indices.clamp(max=count - 1)]
            new_bodies = bodies[(indices - count).relu()]
            top_bodies[heads] = old_bodies.where(indices[..., None] < count, new_bodies)
    return top_distances, top_bodies


def _check_search_cost(
    shares_source: Tensor, can_follow: Tensor, length: int, embedding_size: int
) -> None:
    path_counts = torch.ones(len(can_follow), dtype=torch.float64)  # by first directed relation
    for _ in range(length - 1):
        path_counts = can_follow.double() @ path_counts
    head_counts = shares_source[:, ::2].sum(1)
    costs = path_counts * (head_counts + _TOP_K_OVERHEAD) * (embedding_size + _TOP_K_OVERHEAD)
    if costs.sum() > MAX_MULTIPLICATIONS:
        raise TercetError(
            f"Comparing {int(path_counts.sum()):,} paths of length {length} with the relations "
            f"exceeds the limit of {MAX_MULTIPLICATIONS:.0e} multiplications. Exclude rare "
            "relations with rules.min_facts, or lower rules.lengths."
        )


def _enumerate_bodies(
    prefixes: Tensor, can_follow: Tensor, length: int, chunk_size: int
) -> Iterator[Tensor]:
    """All extensions of `prefixes` [n, depth] to `length` distinct relations, in chunks."""
    if prefixes.shape[1] == length:
        yield from prefixes.split(max(chunk_size, 1))
        return
    rows, next_relations = can_follow[prefixes[:, -1]].nonzero(as_tuple=True)
    is_distinct = (prefixes[rows] // 2 != next_relations[:, None] // 2).all(1)
    extended = torch.column_stack([prefixes[rows], next_relations])[is_distinct]
    yield from _enumerate_bodies(extended, can_follow, length, chunk_size)


def rank_rules_by_truth(
    compute_truth: Callable[[Tensor], Tensor], graph: Graph, settings: ReadoutSettings
) -> Rules:
    """Candidates of KALE's three rule types, weighted by the mean truth of their groundings.

    `compute_truth` maps triples [n, 3] to values in [0, 1]. The truth of an implication is
    1 - premises * (1 - conclusion).
    """
    rules, edges = generate_typed_candidates(graph, min_support=2), index_training_facts(graph)
    sums, counts = torch.zeros(2, len(rules), dtype=torch.float64)
    for groundings in ground_rules(rules, edges, _GROUNDINGS_PER_RULE):
        atom_truth = compute_truth(groundings.premises.flatten(0, 1))
        premise_truth = atom_truth.view(len(groundings.rule_indices), -1).prod(1)
        implication_truth = 1 - premise_truth * (1 - compute_truth(groundings.conclusions))
        sums += groundings.rule_indices.bincount(implication_truth, len(rules))
        counts += groundings.rule_indices.bincount(minlength=len(rules))
    rules = replace(rules, weight=(sums / counts.clamp(min=1)).float().numpy())
    return measure_rules(rules.sort_by_weight()[: settings.truest], edges)
