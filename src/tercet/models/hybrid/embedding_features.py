"""Reranker features from the embedding model's scores and entity vectors."""

from typing import NamedTuple, Self

import numpy as np
import torch
from numpy import float32, ndarray
from scipy.sparse import csr_array

from tercet.graph.graph import Side
from tercet.kernels import jit
from tercet.models.embedding.formula import FormulaModel
from tercet.models.hybrid.arrays import compute_log_ranks, list_answers
from tercet.models.hybrid.first_stage import Tile
from tercet.rules.adjacency import AdjacencyIndex, get_neighbor_range
from tercet.rules.grounding import convert_edges_to_triples

EMBEDDING_FEATURES = (
    "embedding_log_rank",
    "embedding_logit",  # relative to the top logit
    "embedding_answer_margin",  # over the mean score of the known answers
    "embedding_anchor_cosine",
    "embedding_answer_cosine",  # the mean cosine with the known answers
    # Of the other anchors for which the candidate is a known answer:
    "embedding_max_neighbor_cosine",  # the highest cosine with the query's anchor
    "embedding_log_neighbor_count",  # a count, weighted by that cosine to the fourth power
    "embedding_opposite_score",  # of the anchor as an answer to the candidate's inverse query
)


class EmbeddingRows(NamedTuple):
    """The embedding's outputs for a chunk of queries."""

    scores: ndarray  # [Q, E]
    cosines: ndarray  # [Q, n]: of the anchor with each source entity of the chunk's relations
    cosine_columns: ndarray  # [E]: the column of such an entity in `cosines`

    def select_queries(self, indices: ndarray) -> Self:
        return self._replace(scores=self.scores[indices], cosines=self.cosines[indices])


class EmbeddingFeatures:
    """Valid until the weights or the device of `model` change."""

    @torch.no_grad()
    def __init__(self, model: FormulaModel, edges: AdjacencyIndex) -> None:
        self.model, self._edges, self._ranker = model, edges, model.ranker()
        vectors = model.entities.get_first_rows(edges.entity_count)
        self._unit_vectors = torch.nn.functional.normalize(vectors, dim=1)
        self._host_unit_vectors = self._unit_vectors.cpu().numpy()

    def compute_rows(
        self, directed_relations: ndarray, anchors: ndarray, side: Side
    ) -> EmbeddingRows:
        is_source = np.zeros(self._edges.entity_count, bool)
        for directed_relation in np.unique(directed_relations).tolist():
            is_source[self._edges.get_sources(directed_relation)] = True
        anchor_ids, relation_ids, source_ids = (
            torch.from_numpy(ids).to(self.model.device)
            for ids in (anchors, directed_relations // 2, np.flatnonzero(is_source))
        )
        scores = self._ranker(anchor_ids, relation_ids, side)
        cosines = self._unit_vectors[anchor_ids] @ self._unit_vectors.index_select(0, source_ids).T
        return EmbeddingRows(
            scores.float().cpu().numpy(), cosines.float().cpu().numpy(), is_source.cumsum() - 1
        )

    def compute_features(
        self,
        tile: Tile,
        rows: EmbeddingRows,
        directed_relation: int,
        entities: ndarray,
        is_present: ndarray,
    ) -> dict[str, ndarray]:
        """Return the features of `entities` [Q, K], except `embedding_opposite_score`."""
        scores = np.take_along_axis(rows.scores, entities, 1)
        logits = (scores - tile.top_scores[:, None]) * tile.inverse_temperatures[:, None]
        answer_scores, answer_vectors = self._average_answers(tile, directed_relation)
        vectors = self._host_unit_vectors
        reference_vectors = np.stack([vectors[tile.anchors], answer_vectors], 2)  # [Q, width, 2]
        anchor_cosines, answer_cosines = np.moveaxis(vectors[entities] @ reference_vectors, 2, 0)
        max_cosines, log_counts = _compare_neighbors(
            self._edges, directed_relation ^ 1, tile.anchors, entities, rows
        )
        return {
            "embedding_log_rank": compute_log_ranks(scores, is_present),
            "embedding_logit": logits,
            "embedding_answer_margin": (scores - answer_scores) * (answer_scores != 0),
            "embedding_anchor_cosine": anchor_cosines,
            "embedding_answer_cosine": answer_cosines,
            "embedding_max_neighbor_cosine": max_cosines,
            "embedding_log_neighbor_count": log_counts,
        }

    def compute_opposite_scores(
        self, directed_relation: int, anchors: ndarray, entities: ndarray
    ) -> ndarray:
        """Return `embedding_opposite_score` for `entities` [Q, K]."""
        edge_columns = np.broadcast_arrays(anchors[:, None], directed_relation, entities)
        triples = convert_edges_to_triples(*(ids.ravel() for ids in edge_columns))
        opposite_side = Side(1 - directed_relation % 2)
        scores = self.model.score_triples(triples.to(self.model.device), side=opposite_side)
        return scores.cpu().numpy().reshape(entities.shape)

    def _average_answers(self, tile: Tile, directed_relation: int) -> tuple[ndarray, ndarray]:
        """Return the mean score [Q, 1] and unit vector [Q, width] of the known answers, or zero."""
        query_count = len(tile.anchors)
        queries, answers = list_answers(self._edges, directed_relation, tile.anchors)
        counts = np.bincount(queries, minlength=query_count).clip(1).astype(float32)[:, None]
        score_sums = np.bincount(queries, tile.embedding_scores[queries, answers], query_count)
        answer_matrix = csr_array(
            (np.ones(len(answers), float32), (queries, answers)),
            (query_count, len(self._host_unit_vectors)),
        )
        return score_sums[:, None] / counts, answer_matrix @ self._host_unit_vectors / counts


@jit.without_gil
def _compare_neighbors(
    edges: AdjacencyIndex,
    inverse_relation: int,
    anchors: ndarray,
    entities: ndarray,
    rows: EmbeddingRows,
) -> tuple[ndarray, ndarray]:
    """Return the two neighbor features of `entities` [Q, K]; see EMBEDDING_FEATURES."""
    cosines, columns = rows.cosines, rows.cosine_columns
    max_cosines, log_counts = np.zeros(entities.shape, float32), np.zeros(entities.shape, float32)
    for query, index in np.ndindex(entities.shape):
        start, stop = get_neighbor_range(edges, inverse_relation, entities[query, index])
        max_cosine, count = float32(0), float32(0)
        for edge in range(start, stop):
            neighbor = edges.targets[edge]
            is_other = neighbor != anchors[query]
            cosine = max(cosines[query, columns[neighbor]], float32(0)) * is_other
            max_cosine, count = max(max_cosine, cosine), count + cosine**4
        max_cosines[query, index] = max_cosine
        log_counts[query, index] = np.log(count + float32(1e-3))
    return max_cosines, log_counts
