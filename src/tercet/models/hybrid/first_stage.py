"""The first stage, which covers all entities: retrieval scores, features and linear scores.

Features are computed where they are used, so that each row of entities is read once.
"""

from typing import NamedTuple

import numpy as np
from numba.np.unsafe.ndarray import to_fixed_tuple
from numpy import float32, ndarray

from tercet.kernels import jit
from tercet.kernels.exponential import compute_log, compute_negative_exp, find_maximum


class _FirstStageFeatures(NamedTuple):
    """The features of one query and candidate. The first word of a name is the feature's group."""

    embedding_score: float32
    embedding_top_score: float32
    embedding_log_partition: float32
    paths_log_score: float32
    constants_log_score: float32
    walks_log_probability: float32
    shape_mean_type_fit: float32
    shape_max_type_fit: float32
    shape_log_degree: float32
    shape_is_isolated: float32
    shape_log_anchor_degree: float32
    shape_log_answer_count: float32
    negative_log_other_anchor_count: float32
    negative_has_other_anchor: float32
    negative_is_linked: float32
    negative_is_anchor: float32


FIRST_STAGE_FEATURES = _FirstStageFeatures._fields
FIRST_STAGE_COUNT = len(FIRST_STAGE_FEATURES)
# The weights of the embedding, closed rules, rules with constants and walks in retrieval.
_RETRIEVAL_WEIGHTS = np.array([1.0, 0.7, 0.5, 0.3], float32)


class Tile(NamedTuple):
    """The inputs of the first stage for up to 64 queries of one directed relation."""

    anchors: ndarray  # [Q]
    embedding_scores: ndarray  # [Q, E]; zero without an embedding
    path_scores: ndarray  # [Q, E]
    constant_scores: ndarray  # [Q, E]
    walk_probabilities: ndarray  # [Q, E]
    is_known: ndarray  # [Q, E]: whether the entity answers the query in the training facts
    is_linked: ndarray  # [Q, E]: whether another directed relation links the anchor to the entity
    mean_type_fit: ndarray  # [E]
    max_type_fit: ndarray  # [E]
    log_degrees: ndarray  # [E]
    anchor_counts: ndarray  # [E]: the number of anchors for which the entity is a known answer
    log_answer_counts: ndarray  # [Q]: log(1 + the number of known answers)
    # Set by `compute_retrieval_scores`; zero without an embedding:
    top_scores: ndarray  # [Q]: the highest embedding score, excluding known answers
    inverse_temperatures: ndarray  # [Q]: the factor that converts embedding scores to logits
    log_partitions: ndarray  # [Q]: log(sum(exp(logit - top logit)))


class _QueryValues(NamedTuple):
    """Loaded once per query, because loading them in the entity loop prevents vectorization."""

    anchor: int
    top_score: float32
    log_partition: float32
    log_anchor_degree: float32
    log_answer_count: float32


@jit.without_gil
def compute_retrieval_scores(tile: Tile, seen_count: int, has_embedding: bool) -> ndarray:
    """Return the scores [Q, seen_count] that select the top-k candidates.

    They are a weighted sum of four distributions over the first `seen_count` entities, which are
    those with a training fact. Known answers score zero.
    """
    retrieval_scores = np.zeros((len(tile.anchors), seen_count), float32)
    softmax_weights = np.zeros(seen_count, float32)
    for query in range(len(tile.anchors)):
        if has_embedding:
            _fill_softmax_weights(tile, query, softmax_weights)
        row, is_known = retrieval_scores[query], tile.is_known[query]
        sources = (
            softmax_weights,
            tile.path_scores[query],
            tile.constant_scores[query],
            tile.walk_probabilities[query],
        )
        for index in range(len(sources)):
            source, total = sources[index], float32(0)
            for entity in range(seen_count):
                total += source[entity] * float32(not is_known[entity])
            factor = _RETRIEVAL_WEIGHTS[index] / (total + float32(1e-12))
            for entity in range(seen_count):
                row[entity] += source[entity] * float32(not is_known[entity]) * factor
    return retrieval_scores


@jit.serial
def _fill_softmax_weights(tile: Tile, query: int, weights: ndarray) -> None:
    """Write the unnormalized softmax of the embedding scores of `query` to `weights`.

    Models differ in scale, so the temperature is chosen per query: the top logit exceeds the mean
    logit by log(1 + len(weights)).
    """
    scores, is_known, total = tile.embedding_scores[query], tile.is_known[query], float32(0)
    for entity in range(len(weights)):
        score = scores[entity]
        weights[entity] = float32(-1e4) if is_known[entity] else score
        total += score
    top_score = max(find_maximum(weights), float32(-1e4))
    margin = max(top_score - total / float32(len(weights)), float32(1e-6))
    inverse_temperature, partition = compute_log(float32(len(weights) + 1)) / margin, float32(0)
    for entity in range(len(weights)):
        logit = (scores[entity] - top_score) * inverse_temperature
        weights[entity] = compute_negative_exp(min(logit, float32(0)))
        partition += weights[entity]
    tile.top_scores[query], tile.inverse_temperatures[query] = top_score, inverse_temperature
    tile.log_partitions[query] = compute_log(partition + float32(1e-4))


@jit.serial_without_refcount
def _get_query_values(tile: Tile, query: int) -> _QueryValues:
    anchor = tile.anchors[query]
    return _QueryValues(
        anchor=anchor,
        top_score=tile.top_scores[query],
        log_partition=tile.log_partitions[query],
        log_anchor_degree=tile.log_degrees[anchor],
        log_answer_count=tile.log_answer_counts[query],
    )


@jit.serial_without_refcount
def _compute_features(
    tile: Tile, query: int, entity: int, query_values: _QueryValues
) -> _FirstStageFeatures:
    # A training fact does not count itself, so it is scored as if it were hidden.
    other_anchor_count = tile.anchor_counts[entity] - float32(tile.is_known[query, entity])
    return _FirstStageFeatures(
        embedding_score=tile.embedding_scores[query, entity],
        embedding_top_score=query_values.top_score,
        embedding_log_partition=query_values.log_partition,
        paths_log_score=compute_log(tile.path_scores[query, entity] + float32(1e-4)),
        constants_log_score=compute_log(tile.constant_scores[query, entity] + float32(1e-4)),
        walks_log_probability=compute_log(tile.walk_probabilities[query, entity] + float32(1e-8)),
        shape_mean_type_fit=tile.mean_type_fit[entity],
        shape_max_type_fit=tile.max_type_fit[entity],
        shape_log_degree=tile.log_degrees[entity],
        shape_is_isolated=float32(tile.log_degrees[entity] == 0),
        shape_log_anchor_degree=query_values.log_anchor_degree,
        shape_log_answer_count=query_values.log_answer_count,
        negative_log_other_anchor_count=compute_log(other_anchor_count + float32(1)),
        negative_has_other_anchor=float32(other_anchor_count > 0),
        negative_is_linked=float32(tile.is_linked[query, entity]),
        negative_is_anchor=float32(entity == query_values.anchor),
    )


@jit.without_gil
def gather_first_stage_features(tile: Tile, entities: ndarray) -> ndarray:
    """Return the features [Q, n, F1] of `entities` [Q, n]."""
    features = np.empty((*entities.shape, FIRST_STAGE_COUNT), float32)
    for query in range(len(entities)):
        query_values = _get_query_values(tile, query)
        for column in range(entities.shape[1]):
            values = _compute_features(tile, query, entities[query, column], query_values)
            for index in range(FIRST_STAGE_COUNT):
                features[query, column, index] = values[index]
    return features


@jit.without_gil
def compute_first_stage_scores(tile: Tile, weights: ndarray) -> ndarray:
    """Return the linear scores [Q, E]. The last column of `weights` [Q, F1 + 1] is the bias."""
    scores = np.empty(tile.is_known.shape, float32)
    for query in range(len(scores)):
        row, query_values = scores[query], _get_query_values(tile, query)
        query_weights, bias = to_fixed_tuple(weights[query], FIRST_STAGE_COUNT), weights[query, -1]
        for entity in range(len(row)):
            features = _compute_features(tile, query, entity, query_values)
            row[entity] = bias + jit.compute_tuple_dot_product(query_weights, features)
    return scores
