"""Retrieves each query's top-k candidates and computes their features from the training facts."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass
from math import ceil
from typing import Self

import numpy as np
from numpy import float32, ndarray
from scipy.sparse import csr_array

from tercet.graph.graph import Side
from tercet.models.embedding.formula import FormulaModel
from tercet.models.hybrid.arrays import compute_log, compute_log_ranks, enumerate_segments
from tercet.models.hybrid.embedding_features import (
    EMBEDDING_FEATURES,
    EmbeddingFeatures,
    EmbeddingRows,
)
from tercet.models.hybrid.first_stage import (
    FIRST_STAGE_COUNT,
    FIRST_STAGE_FEATURES,
    Tile,
    compute_retrieval_scores,
    gather_first_stage_features,
)
from tercet.models.hybrid.rule_features import RULE_FEATURES, RuleFeatures
from tercet.models.hybrid.structure import WALK_BIN_FEATURES, StructureFeatures
from tercet.rules.adjacency import AdjacencyIndex
from tercet.rules.engine import RuleMatches
from tercet.rules.language import Rules

# Stored rerankers depend on this order. A feature that is unavailable is zero.
RERANK_FEATURES = *RULE_FEATURES, *WALK_BIN_FEATURES, "walks_log_rank", *EMBEDDING_FEATURES
FEATURES = FIRST_STAGE_FEATURES + RERANK_FEATURES
FEATURE_INDICES = {name: index for index, name in enumerate(FEATURES)}
FEATURE_GROUPS = tuple(name.partition("_")[0] for name in FEATURES)  # values of `model.without`
_MAX_CHUNK_SCORES = 2**24  # embedding scores that are computed at a time


@dataclass
class TopKCandidates:
    """The candidates to rerank for the queries of one tile."""

    directed_relation: int
    query_indices: ndarray  # [Q]: into the arguments of `FeatureExtractor.iterate_tiles`
    anchors: ndarray  # [Q]
    entities: ndarray  # [Q, K], padded with entity 0
    is_present: ndarray  # [Q, K]: false for padding
    features: ndarray  # [Q, K, F]
    rule_buckets: ndarray  # [Q, K, len(RULE_GROUPS) * WEIGHTED_RULE_COUNT]

    def set_features(self, features: dict[str, ndarray]) -> None:
        for name, values in features.items():
            self.features[..., FEATURE_INDICES[name]] = values

    def get_matrix_indices(self) -> tuple[ndarray, ndarray]:
        """Return the indices of the present candidates in a [Q, E] array."""
        return np.nonzero(self.is_present)[0], self.entities[self.is_present]


# Takes a tile, its candidates and the retrieval scores [Q, seen_count] that selected them.
type TileCallback[Result] = Callable[[Tile, TopKCandidates, ndarray], Result]


class FeatureExtractor:
    """The `top_k` candidates are among the first `seen_count` entities, which have a fact."""

    def __init__(
        self,
        rules: Rules,
        edges: AdjacencyIndex,
        top_k: int,
        seen_count: int,
        walk_length: int,
        declared_types: csr_array | None = None,
    ) -> None:
        self.edges, self.seen_count, self.top_k = edges, seen_count, min(top_k, seen_count)
        self.structure = StructureFeatures(edges, walk_length, declared_types)
        self.paths = RuleFeatures("paths", rules[rules.closed], edges)
        self.constants = RuleFeatures("constants", rules[~rules.closed], edges)
        self.embedding: EmbeddingFeatures | None = None

    def add_embedding(self, model: FormulaModel) -> Self:
        """Return a copy with the features of `model`, which is valid until its weights change."""
        extractor = copy(self)
        extractor.embedding = EmbeddingFeatures(model, self.edges)
        return extractor

    def iterate_tiles[Result](
        self, directed_relations: ndarray, anchors: ndarray, callback: TileCallback[Result]
    ) -> Iterator[tuple[TopKCandidates, Result]]:
        """Group the queries into tiles, and yield each tile's candidates and `callback` result.

        `callback` runs in a worker thread, before `embedding_opposite_score` is set.
        """
        chunk_size = int(np.clip(_MAX_CHUNK_SCORES // self.edges.entity_count, 8, 512))
        order = directed_relations.argsort(kind="stable")
        for side in Side:
            indices = order[directed_relations[order] % 2 == side]
            if not len(indices):
                continue
            for chunk in np.array_split(indices, ceil(len(indices) / chunk_size)):
                for candidates, result in self._process_chunk(
                    chunk, directed_relations[chunk], anchors[chunk], side, callback
                ):
                    self._set_opposite_scores(candidates)
                    yield candidates, result

    def _process_chunk[Result](
        self,
        query_indices: ndarray,
        directed_relations: ndarray,
        anchors: ndarray,
        side: Side,
        callback: TileCallback[Result],
    ) -> list[tuple[TopKCandidates, Result]]:
        """The calls are nested because `RuleMatches` are valid only inside an engine's callback."""
        chunk_rows = None
        if self.embedding:
            chunk_rows = self.embedding.compute_rows(directed_relations, anchors, side)

        def apply_constant_rules(path_matches: RuleMatches) -> tuple[TopKCandidates, Result]:
            indices = path_matches.query_indices

            def process_tile(constant_matches: RuleMatches) -> tuple[TopKCandidates, Result]:
                rows = chunk_rows.select_queries(indices) if chunk_rows else None
                tile, candidates, retrieval_scores = self._extract_features(
                    query_indices[indices], anchors[indices], path_matches, constant_matches, rows
                )
                return candidates, callback(tile, candidates, retrieval_scores)

            (result,) = self.constants.engine.apply_rules(
                directed_relations[indices], anchors[indices], process_tile
            )
            return result

        return self.paths.engine.apply_rules(directed_relations, anchors, apply_constant_rules)

    def _extract_features(
        self,
        query_indices: ndarray,
        anchors: ndarray,
        path_matches: RuleMatches,
        constant_matches: RuleMatches,
        embedding_rows: EmbeddingRows | None,
    ) -> tuple[Tile, TopKCandidates, ndarray]:
        """Return the arguments of a `TileCallback`."""
        directed_relation = path_matches.directed_relation
        walks = self.structure.compute_walk_probabilities(anchors)
        tile = self._build_tile(anchors, path_matches, constant_matches, walks, embedding_rows)
        retrieval_scores = compute_retrieval_scores(tile, self.seen_count, bool(embedding_rows))
        entities, is_present = _select_top_k(retrieval_scores, self.top_k)

        path_features, path_buckets = self.paths.compute_features(path_matches, entities)
        constant_features, constant_buckets = self.constants.compute_features(
            constant_matches, entities
        )
        rerank_features = path_features | constant_features
        rerank_features |= _compute_walk_features(tile, walks, entities, is_present)
        if self.embedding and embedding_rows:
            rerank_features |= self.embedding.compute_features(
                tile, embedding_rows, directed_relation, entities, is_present
            )

        features = np.zeros((*entities.shape, len(FEATURES)), float32)
        features[..., :FIRST_STAGE_COUNT] = gather_first_stage_features(tile, entities)
        rule_buckets = np.concatenate([path_buckets, constant_buckets], -1)
        candidates = TopKCandidates(
            directed_relation, query_indices, anchors, entities, is_present, features, rule_buckets
        )
        candidates.set_features(rerank_features)
        return tile, candidates, retrieval_scores

    def _build_tile(
        self,
        anchors: ndarray,
        path_matches: RuleMatches,
        constant_matches: RuleMatches,
        walks: ndarray,
        embedding_rows: EmbeddingRows | None,
    ) -> Tile:
        structure, directed_relation = self.structure, path_matches.directed_relation
        is_known, is_linked = structure.find_links(directed_relation, anchors)
        mean_type_fit, max_type_fit = structure.compute_type_fit(directed_relation ^ 1)
        return Tile(
            anchors=anchors,
            embedding_scores=(
                embedding_rows.scores if embedding_rows else np.zeros(is_known.shape, float32)
            ),
            path_scores=self.paths.compute_scores(path_matches),
            constant_scores=self.constants.compute_scores(constant_matches),
            walk_probabilities=np.ascontiguousarray(walks.sum(0).T),
            is_known=is_known,
            is_linked=is_linked,
            mean_type_fit=mean_type_fit,
            max_type_fit=max_type_fit,
            log_degrees=structure.log_degrees,
            anchor_counts=structure.count_edges(directed_relation ^ 1),
            log_answer_counts=np.log1p(structure.count_edges(directed_relation)[anchors]),
            top_scores=np.zeros(len(anchors), float32),
            inverse_temperatures=np.zeros(len(anchors), float32),
            log_partitions=np.zeros(len(anchors), float32),
        )

    def _set_opposite_scores(self, candidates: TopKCandidates) -> None:
        if self.embedding and self.embedding.model.options.reciprocal:
            scores = self.embedding.compute_opposite_scores(
                candidates.directed_relation, candidates.anchors, candidates.entities
            )
            candidates.set_features({"embedding_opposite_score": scores})


def _select_top_k(scores: ndarray, top_k: int) -> tuple[ndarray, ndarray]:
    """Return the entities [Q, top_k] with the highest positive `scores`, and their presence mask.

    Entities that tie with the best excluded entity are excluded too.
    """
    query_count, entity_count = scores.shape
    thresholds = np.zeros((query_count, 1), float32)
    if top_k < entity_count:
        thresholds = np.partition(scores, -top_k - 1, axis=1)[:, -top_k - 1, None]
    queries, entities = np.divmod(np.flatnonzero(scores > thresholds), entity_count)
    top_entities = np.full((query_count, top_k), -1)
    top_entities[queries, enumerate_segments(queries)] = entities
    return top_entities.clip(0), top_entities >= 0


def _compute_walk_features(
    tile: Tile, walks: ndarray, entities: ndarray, is_present: ndarray
) -> dict[str, ndarray]:
    """`walks` [bins, E, Q] omits the bins beyond the walk length."""
    queries = np.arange(len(entities))[:, None]
    log_probabilities = compute_log(walks[:, entities, queries], 1e-8)
    features = dict(zip(WALK_BIN_FEATURES, log_probabilities, strict=False))
    log_ranks = compute_log_ranks(tile.walk_probabilities[queries, entities], is_present)
    return features | {"walks_log_rank": log_ranks}
