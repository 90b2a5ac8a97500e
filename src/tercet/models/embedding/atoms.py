"""Differentiable scores of arbitrary triples, such as the atoms of ground rules."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from tercet.graph.graph import Side
from tercet.kernels.keys import mask_known_positives
from tercet.models.embedding.formula import FormulaModel, Query, Weights
from tercet.training.batches import Batch

# Positive scores [B], negative scores [B, N], and a function that masks the training facts in a
# tensor of the negative scores' shape.
ContrastiveScores = tuple[Tensor, Tensor, Callable[[Tensor], Tensor]]

_MIN_SHARED_NEGATIVES = 32  # from this many negatives per atom, all blocks share one sample


class _EmbeddedAtoms(NamedTuple):
    query: Query
    answers: Tensor  # [G, S, width]
    weights: Weights
    formula_side: Side  # always `Side.TAIL` with reciprocal relations


class AtomModel(FormulaModel):
    """The operations that rule injection needs, derived from the model's formula.

    `atoms` are id triples [G, S, 3]: G blocks of S. If the model is `by_relation`, all atoms of a
    block must have the same relation.
    """

    supports_injection = True

    def score_atoms(self, atoms: Tensor, side: Side) -> Tensor:
        """Return the score [G, S] of each atom as an answer to its query on `side`."""
        return self._score_answers(self._embed_atoms(atoms, side)).view(atoms.shape[:2])

    def score_negatives(self, atoms: Tensor, batch: Batch, count: int) -> ContrastiveScores:
        """Score each atom and `count` corruptions of it, by training entities on `batch.side`."""
        side, entity_count = batch.side, len(self.graph.entities)
        pool_count = 1 if count >= _MIN_SHARED_NEGATIVES else len(atoms)
        negative_ids = torch.randint(
            self.graph.count_entities_up_to_split("train"), (pool_count, count), device=atoms.device
        )
        negative_ids = negative_ids.sort().values
        embedded = self._embed_atoms(atoms, side)
        positive_scores = self._score_answers(embedded).view(-1)
        negative_scores = self.score_pools(
            embedded.query,
            self._embed_entities(negative_ids),
            embedded.weights,
            embedded.formula_side,
        )
        # The key layout of `TripleIndex.compute_query_keys`.
        slots = atoms[..., 1] + side * len(self.graph.relations)
        query_keys = (slots * entity_count + atoms[..., side.anchor_column]).view(-1) * entity_count
        return (
            positive_scores,
            negative_scores,
            lambda scores: mask_known_positives(scores, batch.known_keys, query_keys, negative_ids),
        )

    def compute_residuals(self, atoms: Tensor, side: Side) -> Tensor:
        """Return transformed head minus transformed tail [G, S, k]. Requires `has_residual`."""
        (query,), answers, w, formula_side = self._embed_atoms(atoms, side)
        answers = self.project(answers, w, formula_side)
        return query - answers if side is Side.TAIL else answers - query

    @torch.no_grad()
    def compute_relation_operators(self) -> Tensor:
        """Return all relations as elements [R, ...] of the model's `algebra`, which must be set."""
        relations = torch.arange(len(self.graph.relations), device=self.device)
        w, _ = self.read_weights(relations[:, None], Side.TAIL)
        return self.build_operator(w)[:, 0]

    def build_operator(self, w: Weights) -> Tensor:
        """Return the operator [G, 1, ...] that maps h towards t.

        Depending on `algebra`, it is a translation vector, a real or complex diagonal, or a matrix.
        """
        raise NotImplementedError

    def _embed_entities(self, entity_ids: Tensor) -> Tensor:
        return self.normalize_inputs(self.entities.forward(entity_ids))

    def _embed_atoms(self, atoms: Tensor, side: Side) -> _EmbeddedAtoms:
        relations = atoms[:, :1, 1] if self.by_relation else atoms[..., 1]
        w, formula_side = self.read_weights(relations, side)
        anchors = self._embed_entities(atoms[..., side.anchor_column])
        answers = self._embed_entities(atoms[..., side.answer_column])
        return _EmbeddedAtoms(self.make_query(anchors, w, formula_side), answers, w, formula_side)

    def _score_answers(self, embedded: _EmbeddedAtoms) -> Tensor:
        """Return the score [G * S, 1] of each query against its answer."""
        candidates = embedded.answers.view(-1, 1, self.width)
        return self.score_pools(embedded.query, candidates, embedded.weights, embedded.formula_side)
