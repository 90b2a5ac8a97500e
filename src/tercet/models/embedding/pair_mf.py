"""Factorization of the matrix of entity pairs by relations (Riedel et al., 2013)."""

from dataclasses import replace
from typing import Any, ClassVar

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from tercet.evaluation.task import Ranker
from tercet.graph.graph import Graph, Side
from tercet.graph.index import TripleIndex
from tercet.kernels import fused
from tercet.kernels.distance import compute_pairwise_scores
from tercet.kernels.keys import mask_known_positives
from tercet.kernels.losses import compute_penalty
from tercet.kernels.pairs import DOT
from tercet.models.embedding.atoms import ContrastiveScores
from tercet.models.trainable import TrainableModel
from tercet.rules.counting import measure_rules
from tercet.rules.grounding import index_training_facts
from tercet.rules.language import Rules, encode_directed_relation
from tercet.training.batches import Batch
from tercet.training.losses import CustomLoss
from tercet.training.tables import Table

_UNKNOWN_PAIR_SCORE = -50.0  # for a pair that occurs in no training fact
_SCORING_CHUNK_SIZE = 2**14  # triples
_EXPORT_CHUNK_SIZE = 1024  # pairs
_MIN_PREMISE_FACTS = 10  # for a relation to be the premise of an exported rule
_MAX_RULES_PER_HEAD = 20


class PairMF(TrainableModel, name="pair_mf"):
    """Matrix factorization: `s = r . p`, with a vector `p` per training pair (head, tail).

    The matrix has a row per pair and a column per relation, so a triple is one cell.
    """

    class Options(TrainableModel.Options):
        dim: PositiveInt = 100
        init_scale: PositiveFloat = 1.0
        l2: NonNegativeFloat = 0.01

    options: Options
    replayable = supports_injection = supports_custom_loss = True
    required_choices: ClassVar = {"negatives": "uniform"}
    logit_offset = 0.0
    pair_keys: Tensor  # sorted, one per row: head * entity count + tail
    cell_keys: Tensor  # sorted, one per training fact: relation * row count + row

    def __init__(self, graph: Graph, **options: Any) -> None:
        super().__init__(graph, **options)
        heads, relations, tails = graph.train.unbind(1)
        pair_keys, rows = (heads * len(graph.entities) + tails).unique(return_inverse=True)
        cell_keys = (relations * len(pair_keys) + rows).unique()
        self.register_buffer("pair_keys", pair_keys, persistent=False)
        self.register_buffer("cell_keys", cell_keys, persistent=False)
        shape, std = (self.options.dim,), self.options.init_scale / self.options.dim**0.5
        self.pairs = Table(len(pair_keys), shape, std)
        self.columns = Table(len(graph.relations), shape, std)

    def _find_rows(self, heads: Tensor, tails: Tensor) -> tuple[Tensor, Tensor]:
        """Return each pair's row index, which is arbitrary if it has no row, and whether it has."""
        query_keys = heads * len(self.graph.entities) + tails
        rows = torch.searchsorted(self.pair_keys, query_keys).clamp_max(len(self.pair_keys) - 1)
        return rows, self.pair_keys[rows] == query_keys

    def _build_mask_arguments(
        self, batch: Batch, relations: Tensor, negative_rows: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the keys with which `mask_known_positives` masks cells, if `batch` masks facts."""
        known_keys = self.cell_keys if len(batch.known_keys) > 1 else batch.known_keys
        return known_keys, relations.reshape(-1) * len(self.pair_keys), negative_rows

    def _sample_rows(self, pool_count: int, pool_size: int) -> Tensor:
        """Return uniform row indices [pool_count, pool_size], ascending within each pool."""
        rows = torch.randint(len(self.pair_keys), (pool_count, pool_size), device=self.device)
        return rows.sort().values if pool_size > 1 else rows

    def compute_batch_loss(self, batch: Batch) -> Tensor:
        """A negative is the fact's relation with another pair, whichever side is corrupted."""
        heads, tails = batch.anchors, batch.answers
        if batch.side == Side.HEAD:
            heads, tails = tails, heads
        rows, has_row = self._find_rows(heads, tails)
        pool_count, pool_size = batch.negatives.shape
        relations = batch.relations.expand_as(rows)
        negative_rows = self._sample_rows(pool_count, pool_size)
        queries = self.columns(relations.reshape(pool_count, -1))
        positives, negatives = self.pairs(rows.view(pool_count, -1)), self.pairs(negative_rows)
        weights = batch.weights * has_row.view(-1)
        mask_arguments = self._build_mask_arguments(batch, relations, negative_rows)
        if not isinstance(self.loss, CustomLoss) and fused.supports_shapes(queries, negatives):
            parameters = self.loss.get_parameters(self.logit_offset)
            loss = fused.compute_fused_loss(
                queries, positives, negatives, DOT, mask_arguments, weights, parameters
            )
        else:
            negative_scores = compute_pairwise_scores(queries, negatives, DOT).flatten(0, 1).float()
            negative_scores = mask_known_positives(negative_scores, *mask_arguments)
            positive_scores = (queries * positives).sum(2).view(-1)
            loss = self.loss.compute_sum(
                positive_scores, negative_scores, weights, self.logit_offset
            )
        if l2 := self.options.l2:
            pool_weights = weights.view(pool_count, -1).sum(1)
            terms = (
                (queries, weights, 2 * l2),  # once for the fact and once for its negatives
                (positives, weights, l2),
                (negatives, pool_weights, l2 / pool_size),
            )
            loss = loss + sum(compute_penalty(*term, 0.0, False) for term in terms)
        return loss

    def score_atoms(self, atoms: Tensor, side: Side) -> Tensor:
        """Return the scores [...] of id triples `atoms` [..., 3], with gradients."""
        return self._score_cells(atoms, self.columns(atoms[..., 1]))

    def _score_cells(self, atoms: Tensor, relation_vectors: Tensor) -> Tensor:
        rows, has_row = self._find_rows(atoms[..., 0], atoms[..., 2])
        scores = (relation_vectors * self.pairs(rows)).sum(-1)
        return torch.where(has_row, scores, _UNKNOWN_PAIR_SCORE)

    def score_negatives(self, atoms: Tensor, batch: Batch, count: int) -> ContrastiveScores:
        """Score `atoms` [G, S, 3], and their relations with `count` sampled pairs per block."""
        relation_vectors = self.columns(atoms[..., 1])
        negative_rows = self._sample_rows(len(atoms), count)
        negative_scores = compute_pairwise_scores(relation_vectors, self.pairs(negative_rows), DOT)
        negative_scores = negative_scores.flatten(0, 1).float()
        mask_arguments = self._build_mask_arguments(batch, atoms[..., 1], negative_rows)
        return (
            self._score_cells(atoms, relation_vectors).view(-1),
            negative_scores,
            lambda scores: mask_known_positives(scores, *mask_arguments),
        )

    def get_max_negative_count(self, blocks: int, size: int) -> int:
        """Return the most negatives with which `blocks` blocks of `size` fit the memory budget."""
        budget_floats = int(self.step_memory_mb * 2**16)  # 4 copies of 4 bytes per activation
        return max(1, budget_floats // (blocks * (size + self.options.dim)))

    @torch.no_grad()
    def score_triples(self, triples: Tensor) -> Tensor:
        return self.forward(triples)

    def forward(self, triples: Tensor) -> Tensor:
        chunks = triples.split(_SCORING_CHUNK_SIZE)
        return torch.cat([self.score_atoms(chunk, Side.TAIL) for chunk in chunks])

    def ranker(self, entities: int | None = None) -> Ranker:
        entity_count = len(self.graph.entities)
        pair_triples = self.graph.train * torch.tensor([1, 0, 1])  # all under relation 0
        pair_index = TripleIndex(pair_triples, entity_count, 1).to(self.device)

        def score_candidates(anchors: Tensor, relations: Tensor, side: Side) -> Tensor:
            indices, answers = pair_index.find_answers(anchors, torch.zeros_like(relations), side)
            triples = torch.stack([anchors[indices], relations[indices], answers], dim=1)
            shape = len(anchors), entities or entity_count
            scores = self.thresholds.new_full(shape, _UNKNOWN_PAIR_SCORE)
            scores[indices, answers] = self.score_triples(triples.flip(1) if side else triples)
            return scores

        return score_candidates

    @torch.no_grad()
    def export_rules(self) -> Rules:
        """Return the injected rules, or else the implications with the highest truth values."""
        if self.rules is not None:
            return self.rules
        premises, truth_values = self._compute_implication_truth_values()
        top = truth_values.topk(min(_MAX_RULES_PER_HEAD, len(premises)), dim=0)
        ranks, heads = torch.where(top.values > 0.5)
        bodies = premises[top.indices[ranks, heads], None]
        rules = Rules.build(
            encode_directed_relation(heads).cpu().numpy(),
            encode_directed_relation(bodies).cpu().numpy(),
        )
        rules = replace(rules, weight=top.values[ranks, heads].cpu().numpy())
        return measure_rules(rules, index_training_facts(self.graph)).sort_by_weight()

    def _compute_implication_truth_values(self) -> tuple[Tensor, Tensor]:
        """Return the eligible premise relations [K], and each one's truth value per head [K, R].

        The truth value is the mean of 1 - p(premise) (1 - p(head)) over the premise's pairs.
        """
        row_count = len(self.pair_keys)
        fact_counts = (self.cell_keys // row_count).bincount()
        rows_by_relation = (self.cell_keys % row_count).split(fact_counts.tolist())
        relation_vectors = self.columns.weight[: len(fact_counts)]
        (premises,) = torch.where(fact_counts >= _MIN_PREMISE_FACTS)
        truth_values = relation_vectors.new_zeros(len(premises), len(fact_counts))
        for premise_values, premise in zip(truth_values, premises.tolist(), strict=True):
            for rows in rows_by_relation[premise].split(_EXPORT_CHUNK_SIZE):
                probabilities = (self.pairs.weight[rows] @ relation_vectors.T).sigmoid()
                implications = 1 - probabilities[:, premise, None] * (1 - probabilities)
                premise_values += implications.sum(0) / fact_counts[premise]
            premise_values[premise] = 0  # a relation trivially implies itself
        return premises, truth_values
