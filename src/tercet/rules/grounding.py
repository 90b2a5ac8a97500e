"""Enumerating or sampling the groundings of rules, and forward chaining over them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tercet.common.errors import TercetError
from tercet.graph.graph import Graph
from tercet.kernels.key_encoding import KeyEncoding
from tercet.kernels.keys import expand_ranges
from tercet.rules.adjacency import AdjacencyIndex, build_adjacency_index
from tercet.rules.language import NONE, SELF, Rules, encode_directed_relation, reverse_bodies

CHUNK_SIZE = 2**20  # groundings in memory at a time
MAX_INFERRED = 10**7  # facts
MAX_GROUNDINGS = 2 * 10**8  # per call of `ground_rules`, partial groundings included


@dataclass
class Groundings:
    """Groundings of rules that all have L atoms in their bodies. Every premise is a fact."""

    rule_indices: Tensor  # [n]: rule indices
    premises: Tensor  # [n, L, 3]
    conclusions: Tensor  # [n, 3]


class _Paths(NamedTuple):
    rule_indices: ndarray  # [n], ascending
    entities: ndarray  # [n, 1 + the atoms matched so far]


class _Conclusions(NamedTuple):
    keys: ndarray  # [n]: encoded (head, relation, tail)
    rule_indices: ndarray  # [n]


def index_training_facts(graph: Graph) -> AdjacencyIndex:
    return build_adjacency_index(graph.train, len(graph.entities), len(graph.relations))


def ground_rules(
    rules: Rules,
    edges: AdjacencyIndex,
    limit: int | None = None,
    seed: int = 0,
    chunk_size: int = CHUNK_SIZE,
) -> Iterator[Groundings]:
    """All groundings, or a sample of about `limit` per rule, about `chunk_size` at a time.

    A rule with an empty body is grounded on each entity that has a fact.
    """
    enumerator = _PathEnumerator(rules, edges, limit, seed, chunk_size)
    lengths, ends_at_constant = rules.lengths, rules.end >= 0
    for length, is_reversed in sorted(set(zip(lengths, ends_at_constant, strict=True))):
        rule_indices = np.flatnonzero((lengths == length) & (ends_at_constant == is_reversed))
        for initial_paths in enumerator.start_paths(rule_indices, length, is_reversed):
            for paths in enumerator.extend_paths(initial_paths, length):
                entities = paths.entities[:, ::-1] if is_reversed else paths.entities
                groundings = _build_groundings(rules, paths.rule_indices, entities)
                if len(groundings.rule_indices):
                    yield groundings


class _PathEnumerator:
    """Matches bodies atom by atom. A body that ends at a constant is matched from that end."""

    def __init__(
        self, rules: Rules, edges: AdjacencyIndex, limit: int | None, seed: int, chunk_size: int
    ) -> None:
        self.edges, self.limit, self.chunk_size = edges, limit, chunk_size
        self.generator = np.random.default_rng(seed)
        self.ends = rules.end
        self.bodies = np.where(rules.end[:, None] >= 0, reverse_bodies(rules.body), rules.body)
        self.allows_self_loop = (rules.end == SELF) | (rules.closed & (rules.lengths == 1))
        self.path_count = 0

    def start_paths(
        self, rule_indices: ndarray, length: int, is_reversed: bool
    ) -> Iterator[_Paths]:
        """Paths of one entity: each possible start of each rule's body."""
        edges = self.edges
        if is_reversed:
            entities, starts, stops = self.ends, rule_indices, rule_indices + 1
        elif length:
            entities, first_relations = edges.sources, self.bodies[rule_indices, 0]
            starts, stops = edges.first_group[[first_relations, first_relations + 1]]
        else:
            entities = np.flatnonzero(edges.count_edges_by_entity())
            starts, stops = np.zeros_like(rule_indices), np.full_like(rule_indices, len(entities))
        for rows, indices in self._expand_in_chunks(rule_indices, starts, stops):
            yield _Paths(rule_indices[rows], entities[indices, None])

    def extend_paths(self, paths: _Paths, length: int) -> Iterator[_Paths]:
        """The continuations of `paths` to `length` atoms."""
        if (depth := paths.entities.shape[1] - 1) == length:
            yield paths
            return
        relations = self.bodies[paths.rule_indices, depth]
        starts, stops = self.edges.get_neighbor_ranges(relations, paths.entities[:, -1])
        for rows, edge_indices in self._expand_in_chunks(paths.rule_indices, starts, stops):
            rule_indices = paths.rule_indices[rows]
            entities = np.column_stack([paths.entities[rows], self.edges.targets[edge_indices]])
            is_acyclic = (entities[:, :-1] != entities[:, -1:]).all(1)
            is_valid = self.allows_self_loop[rule_indices] | is_acyclic
            yield from self.extend_paths(_Paths(rule_indices[is_valid], entities[is_valid]), length)

    def _expand_in_chunks(
        self, rule_indices: ndarray, starts: ndarray, stops: ndarray
    ) -> Iterator[tuple[ndarray, ndarray]]:
        """Chunks of (row, index in [starts[row], stops[row])), sampled to `limit` per rule."""
        sizes = stops - starts
        if self.limit is None:
            self._count_paths(int(sizes.sum()))
            offsets, sample_sizes = np.zeros_like(sizes), sizes
        else:
            offsets, sample_sizes = self._sample_windows(rule_indices, sizes, self.limit)
        chunk_ids = (sample_sizes.cumsum() - sample_sizes) // self.chunk_size
        boundaries = np.flatnonzero(np.diff(chunk_ids)) + 1
        if self.limit is not None:
            # A rule's rows stay in one chunk, because the limit is applied again to each chunk.
            boundaries = np.unique(rule_indices.searchsorted(rule_indices[boundaries]))
        for chunk in np.split(np.arange(len(sizes)), boundaries):
            window_starts = torch.from_numpy(offsets[chunk])
            window_stops = torch.from_numpy(offsets[chunk] + sample_sizes[chunk])
            chunk_rows, positions = expand_ranges(window_starts, window_stops)
            rows = chunk[chunk_rows.numpy()]
            yield rows, starts[rows] + positions.numpy() % sizes[rows]

    def _sample_windows(
        self, rule_indices: ndarray, sizes: ndarray, limit: int
    ) -> tuple[ndarray, ndarray]:
        """The offset and size of a random circular window in each range; about `limit` per rule."""
        rule_totals = np.maximum(np.bincount(rule_indices, sizes), 1)
        fractions = np.minimum(1, limit / rule_totals)[rule_indices]
        sample_sizes = (sizes * fractions + self.generator.random(len(sizes))).astype(np.int64)
        return self.generator.integers(np.maximum(sizes, 1)) * (fractions < 1), sample_sizes

    def _count_paths(self, count: int) -> None:
        self.path_count += count
        if self.path_count > MAX_GROUNDINGS:
            raise TercetError(
                f"These rules have over {MAX_GROUNDINGS:,} groundings, which is the limit. "
                "Remove rules that pass through hubs or that are transitive."
            )


def _build_groundings(rules: Rules, rule_indices: ndarray, paths: ndarray) -> Groundings:
    """Those of the entity `paths` [n, L + 1] that satisfy their rule's `answer` and `end`."""
    answers, ends = rules.answer[rule_indices], rules.end[rule_indices]
    binds_answer = paths == answers[:, None]
    binds_answer[:, -1] &= ends < 0  # The two constants of a rule may be equal.
    is_valid = ~binds_answer.any(1) & ((ends != SELF) | (paths[:, 0] == paths[:, -1]))
    rule_indices, paths, answers = rule_indices[is_valid], paths[is_valid], answers[is_valid]
    answers = np.select([answers == NONE, answers == SELF], [paths[:, -1], paths[:, 0]], answers)
    bodies = rules.body[rule_indices, : paths.shape[1] - 1]
    return Groundings(
        rule_indices=torch.from_numpy(rule_indices),
        premises=convert_edges_to_triples(paths[:, :-1], bodies, paths[:, 1:]),
        conclusions=convert_edges_to_triples(paths[:, 0], rules.head[rule_indices], answers),
    )


def convert_edges_to_triples(
    sources: ndarray, directed_relations: ndarray, targets: ndarray
) -> Tensor:
    """[..., 3]: the (head, relation, tail) of each edge."""
    is_inverse = directed_relations % 2 == 1
    heads, tails = np.where(is_inverse, targets, sources), np.where(is_inverse, sources, targets)
    return torch.from_numpy(np.stack([heads, directed_relations // 2, tails], -1, dtype=np.int64))


def infer_facts(
    rules: Rules,
    facts: Tensor,
    entity_count: int,
    relation_count: int,
    rounds: int | None = None,
    max_inferred: int = MAX_INFERRED,
) -> tuple[Tensor, Tensor]:
    """Forward chaining, to a fixed point or for `rounds`, except what a negated rule concludes.

    Returns the new facts [n, 3], and the weight [n] of the best rule of the round that added each.
    """
    rules = rules.sort_by_weight()
    positive_rules, negated_rules = rules[~rules.negated], rules[rules.negated]
    inferred, weights, round_count = facts[:0], torch.empty(0), 0
    while round_count != rounds:
        edges = build_adjacency_index(torch.cat([facts, inferred]), entity_count, relation_count)
        conclusions = _find_new_conclusions(positive_rules, edges, max_inferred - len(inferred))
        negated_keys = _find_new_conclusions(negated_rules, edges, max_inferred).keys
        is_allowed = ~np.isin(conclusions.keys, negated_keys)
        if not is_allowed.any():
            break
        shape = entity_count, relation_count, entity_count
        triples = np.stack(np.unravel_index(conclusions.keys[is_allowed], shape), 1)
        new_weights = positive_rules.weight[conclusions.rule_indices[is_allowed]]
        inferred = torch.cat([inferred, torch.from_numpy(triples)])
        weights = torch.cat([weights, torch.from_numpy(new_weights)])
        round_count += 1
    return inferred, weights


def _find_new_conclusions(rules: Rules, edges: AdjacencyIndex, max_count: int) -> _Conclusions:
    """The distinct conclusions that are not in `edges`, each with its first rule."""
    encoding = KeyEncoding(edges.directed_relation_count // 2, edges.entity_count)
    merged = _Conclusions(np.empty(0, np.int64), np.empty(0, np.int64))
    pending: list[_Conclusions] = []
    for groundings in ground_rules(rules, edges):
        heads, relations, tails = groundings.conclusions.numpy().T
        is_new = ~edges.contains_edges(encode_directed_relation(relations), heads, tails)
        keys = encoding.encode_ids(heads, relations, tails)
        pending.append(_Conclusions(keys[is_new], groundings.rule_indices.numpy()[is_new]))
        if sum(len(part.keys) for part in pending) > max(CHUNK_SIZE, len(merged.keys)):
            merged, pending = _merge_conclusions([merged, *pending], max_count), []
    return _merge_conclusions([merged, *pending], max_count)


def _merge_conclusions(parts: list[_Conclusions], max_count: int) -> _Conclusions:
    keys, rule_indices = map(np.concatenate, zip(*parts, strict=True))
    order = keys.argsort()
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    if len(starts) > max_count:
        raise TercetError(
            f"These rules infer more than the limit of {max_count:,} further facts. Keep only the "
            "more confident rules, or set a number of rounds."
        )
    return _Conclusions(keys[order[starts]], np.minimum.reduceat(rule_indices[order], starts))
