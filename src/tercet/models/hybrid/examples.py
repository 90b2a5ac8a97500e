"""The rerankers' training examples: queries whose answers are hidden from the feature extractor."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy import float32, ndarray
from numpy.random import Generator
from torch import Tensor

from tercet.common.progress import create_progress_bar
from tercet.models.hybrid.arrays import enumerate_segments, list_answers
from tercet.models.hybrid.features import FeatureExtractor, TopKCandidates
from tercet.models.hybrid.first_stage import Tile, gather_first_stage_features
from tercet.rules.adjacency import AdjacencyIndex, build_adjacency_index

# The sizes of an example's samples from outside its top-k candidates.
_LABELED_SAMPLE_SIZE = 6  # of positives, and again of labeled negatives
_NEGATIVE_SAMPLE_SIZE = 24


@dataclass
class RankingExamples:
    """One example per query, with its K top-k candidates followed by N sampled entities.

    A weight is the number of entities that a candidate represents, or zero if its label differs.
    """

    directed_relations: Tensor  # [Q]
    anchors: Tensor  # [Q]
    features: Tensor  # [Q, K, F], in half precision to save memory
    rule_buckets: Tensor  # as in `TopKCandidates`
    is_present: Tensor  # [Q, K]
    sampled_features: Tensor  # [Q, N, F1]
    positive_weights: Tensor  # [Q, K + N]: hidden answers
    negative_weights: Tensor  # [Q, K + N]: entities that are neither hidden nor known answers
    labeled_negative_weights: Tensor  # [Q, K + N]: entities that the data labels as false

    def __len__(self) -> int:
        return len(self.anchors)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(*(column[index] for column in vars(self).values()))

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        return cls(*map(torch.cat, zip(*(vars(part).values() for part in parts), strict=True)))


class _Sample(NamedTuple):
    entities: ndarray  # [Q, n]
    weights: ndarray  # [Q, n]: the number of entities that each represents; zero for padding


class _Labels(NamedTuple):
    """The fields of `RankingExamples` that depend on the labels."""

    sampled_features: ndarray
    positive_weights: ndarray
    negative_weights: ndarray
    labeled_negative_weights: ndarray


def build_examples(
    extractor: FeatureExtractor,
    hidden_facts: Tensor,
    labeled_negatives: Tensor,
    max_count: int,
    seed: int,
    description: str | None = None,
) -> RankingExamples:
    """Build examples for up to `max_count` random queries of `hidden_facts` [n, 3].

    An entity that has no training fact and occurs in `hidden_facts` or `labeled_negatives` is a
    negative for the other queries. If it were only a positive, the reranker would learn that such
    an entity is always the answer. `description` labels a progress bar.
    """
    heads_and_tails = torch.cat([hidden_facts, labeled_negatives])[:, ::2]
    entity_count = max(extractor.seen_count, int(heads_and_tails.max()) + 1)
    graph_sizes = extractor.edges.entity_count, extractor.edges.directed_relation_count // 2
    positive_edges = build_adjacency_index(hidden_facts, *graph_sizes)
    negative_edges = build_adjacency_index(labeled_negatives, *graph_sizes)
    directed_relations, anchors = _sample_queries(positive_edges, max_count, seed)

    def label_tile(tile: Tile, candidates: TopKCandidates, retrieval_scores: ndarray) -> _Labels:
        generator = np.random.default_rng([seed, candidates.query_indices[0]])
        scores = np.pad(retrieval_scores, ((0, 0), (0, entity_count - extractor.seen_count)))
        return _build_labels(tile, candidates, scores, positive_edges, negative_edges, generator)

    parts = []
    with create_progress_bar(description, len(anchors)) as progress_bar:
        for candidates, labels in extractor.iterate_tiles(directed_relations, anchors, label_tile):
            columns = {
                "directed_relations": directed_relations[candidates.query_indices],
                "anchors": candidates.anchors,
                "features": candidates.features.astype(np.float16),
                "rule_buckets": candidates.rule_buckets,
                "is_present": candidates.is_present,
            } | labels._asdict()
            tensors = {name: torch.from_numpy(column) for name, column in columns.items()}
            parts.append(RankingExamples(**tensors))
            progress_bar.update(len(candidates.anchors))
    return RankingExamples.concatenate(parts)


def _sample_queries(edges: AdjacencyIndex, max_count: int, seed: int) -> tuple[ndarray, ndarray]:
    """Return the directed relations and anchors of distinct queries with an answer in `edges`."""
    directed_relations = np.arange(edges.directed_relation_count).repeat(np.diff(edges.first_group))
    indices = np.random.default_rng(seed).permutation(len(directed_relations))[:max_count]
    return directed_relations[indices], edges.sources[indices].astype(np.int64)


def _build_labels(
    tile: Tile,
    candidates: TopKCandidates,
    retrieval_scores: ndarray,
    positive_edges: AdjacencyIndex,
    negative_edges: AdjacencyIndex,
    generator: Generator,
) -> _Labels:
    """Label the top-k candidates, and sample positives, labeled negatives and other negatives."""
    is_positive = _contains_candidates(positive_edges, candidates)
    is_labeled_negative = _contains_candidates(negative_edges, candidates)
    queries = candidates.directed_relation, candidates.anchors
    positive_pairs = list_answers(positive_edges, *queries)
    positives = _sample_answers(*positive_pairs, candidates, generator)
    labeled = _sample_answers(*list_answers(negative_edges, *queries), candidates, generator)

    is_eligible = ~tile.is_known[:, : retrieval_scores.shape[1]]
    is_eligible[candidates.get_matrix_indices()] = False
    is_eligible[positive_pairs] = False
    negatives = _sample_negatives(retrieval_scores, is_eligible, generator)

    samples = positives, labeled, negatives

    def stack_weights(top_k_weights: ndarray, weighted_sample: _Sample) -> ndarray:
        blocks = [sample.weights * (sample is weighted_sample) for sample in samples]
        return np.hstack([top_k_weights, *blocks], dtype=float32)

    sampled_entities = np.hstack([sample.entities for sample in samples])
    return _Labels(
        sampled_features=gather_first_stage_features(tile, sampled_entities),
        positive_weights=stack_weights(is_positive, positives),
        negative_weights=stack_weights(candidates.is_present & ~is_positive, negatives),
        labeled_negative_weights=stack_weights(is_labeled_negative, labeled),
    )


def _contains_candidates(edges: AdjacencyIndex, candidates: TopKCandidates) -> ndarray:
    """Return the mask [Q, K] of the candidates that answer their query in `edges`."""
    edge_columns = np.broadcast_arrays(
        candidates.directed_relation, candidates.anchors[:, None], candidates.entities
    )
    is_edge = edges.contains_edges(*(ids.ravel() for ids in edge_columns))
    return is_edge.reshape(candidates.entities.shape) & candidates.is_present


def _sample_answers(
    queries: ndarray, answers: ndarray, candidates: TopKCandidates, generator: Generator
) -> _Sample:
    """Sample uniformly from the `answers` that are not top-k candidates of their `queries`."""
    is_match = (candidates.entities[queries] == answers[:, None]) & candidates.is_present[queries]
    indices = np.flatnonzero(~is_match.any(1))
    indices = indices[np.lexsort((generator.random(len(indices)), queries[indices]))]
    queries, answers = queries[indices], answers[indices]  # shuffled within each query
    weights = np.maximum(1, np.bincount(queries)[queries] / _LABELED_SAMPLE_SIZE)
    columns = enumerate_segments(queries)
    is_sampled = columns < _LABELED_SAMPLE_SIZE

    shape = len(candidates.anchors), _LABELED_SAMPLE_SIZE
    sample = _Sample(np.zeros(shape, np.int64), np.zeros(shape))
    cells = queries[is_sampled], columns[is_sampled]
    sample.entities[cells], sample.weights[cells] = answers[is_sampled], weights[is_sampled]
    return sample


def _sample_negatives(
    retrieval_scores: ndarray, is_eligible: ndarray, generator: Generator
) -> _Sample:
    """Draw a systematic importance sample from the entities where `is_eligible` [Q, E] is true.

    Negatives just below the top k matter most, so half of the probability mass is proportional to
    `retrieval_scores`; the remainder is uniform.
    """
    scores = retrieval_scores * is_eligible
    masses = scores + (scores.mean(1, keepdims=True) + float32(1e-12)) * is_eligible
    cumulative_masses = masses.cumsum(1, dtype=np.float64)
    total_masses, offsets = cumulative_masses[:, -1:], generator.random((len(masses), 1))
    points = (np.arange(_NEGATIVE_SAMPLE_SIZE) + offsets) / _NEGATIVE_SAMPLE_SIZE * total_masses
    entities = np.stack(list(map(np.searchsorted, cumulative_masses, points, strict=True)))
    queries = np.arange(len(masses))[:, None]
    weights = total_masses / (_NEGATIVE_SAMPLE_SIZE * masses[queries, entities] + 1e-30)
    return _Sample(entities, weights * is_eligible[queries, entities])
