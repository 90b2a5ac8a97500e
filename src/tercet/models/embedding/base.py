"""The training loss of embedding models. `formula.py` defines the tensor dimensions."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad
from torch.utils.checkpoint import checkpoint

from tercet.graph.graph import Side
from tercet.kernels import fused
from tercet.kernels.dropout import apply_dropout
from tercet.kernels.keys import mask_known_positives
from tercet.kernels.losses import compute_penalty
from tercet.models.embedding.atoms import AtomModel
from tercet.models.embedding.formula import FormulaModel, Query, Weights
from tercet.models.trainable import TrainableModel
from tercet.training.batches import Batch
from tercet.training.losses import CustomLoss

_ACTIVATION_COPIES = 4  # held at the same time by a forward and backward pass
_BYTES_PER_FLOAT = 4


class EmbeddingModel(AtomModel, TrainableModel):
    """The base class of embedding models.

    A subclass declares its weights in `build` and defines its scoring function in `query`, and
    optionally in `project` and `meet`. Training, ranking, classification and prediction derive
    from `score = meet(query(anchor), project(candidate))`.

    A batch is G blocks of S triples, scored against P pools of N candidates. `side` is the end of
    the triple to predict, and the anchor is the entity at the other end.

    Example:
        ```python
        class Translation(EmbeddingModel, name="translation"):
            measure = L1

            def build(self, width):
                self.declare("r", width)

            def query(self, anchor, w, side):
                return anchor + w.r if side is Side.TAIL else anchor - w.r
        ```

    Attributes:
        options: The constructor's keyword arguments, validated by the nested class `Options`.
            Subclass `EmbeddingModel.Options` to add options.
        measure: How the default `meet` compares a query vector with a candidate: `DOT`, `L1`,
            `L2` or `MODULI` from `tercet.kernels.pairs`.
        width: The number of floats in an entity vector.
    """

    replayable = supports_custom_loss = True
    # Whether the score is a dot product that is linear in the relation's only weight vector.
    linear_in_relation = False
    logit_offset = 0.0  # added to a score, so that zero separates true from false triples

    def compute_batch_loss(self, batch: Batch) -> Tensor:
        """Return the contrastive loss plus the L2, N3 and relation prediction terms."""
        options = self.options
        w, side = self.read_weights(batch.relations, batch.side)
        anchors, answers, negatives = (
            self.normalize_inputs(self.entities.forward(ids))
            for ids in (batch.anchors, batch.answers, batch.negatives)
        )
        query_inputs = apply_dropout(anchors, options.dropout) if options.dropout else anchors
        query = self.make_query(query_inputs, w, side)
        loss = self._compute_chunked_loss(batch, query, answers, negatives, w, side)
        if options.l2 or options.n3:
            factors = [(vars(w)[name], scale) for name, scale in self.penalty_scales.items()]
            for factor, scale in [(anchors, 1.0), (answers, 1.0), *factors]:
                loss = loss + self._compute_penalty(factor, scale, batch.weights)
        if options.relation_loss:
            relation_loss = self._compute_relation_loss(batch, anchors, answers)
            loss = loss + options.relation_loss * relation_loss
        return loss

    def count_block_floats(self, size: int, negatives: int) -> int:
        """Return the activation floats of a block of `size` facts with `negatives` negatives."""
        return _ACTIVATION_COPIES * negatives * (size * self.floats_per_pair + self.projected_width)

    def get_max_negative_count(self, blocks: int, size: int) -> int:
        """Return the most negatives with which `blocks` blocks of `size` fit the memory budget."""
        return self._get_max_chunk_size(blocks * self.count_block_floats(size, 1))

    def _get_max_chunk_size(self, floats_per_item: int) -> int:
        """Return how many items fit in `step_memory_mb`, and at least 1."""
        return max(1, int(self.step_memory_mb * 2**20) // (_BYTES_PER_FLOAT * floats_per_item))

    def _compute_chunked_loss(
        self, batch: Batch, query: Query, answers: Tensor, negatives: Tensor, w: Weights, side: Side
    ) -> Tensor:
        """Return the contrastive loss, in chunks of blocks if the batch exceeds the memory budget.

        The activations of each chunk are recomputed in the backward pass.
        """
        block_count, block_size = batch.anchors.shape
        block_floats = self.count_block_floats(block_size, negatives.shape[1])
        chunk_size = self._get_max_chunk_size(block_floats)
        if chunk_size >= block_count:
            return self._compute_contrastive_loss(batch, query, answers, negatives, w, side)

        def compute_chunk_loss(start: int, answers: Tensor) -> Tensor:
            def slice_chunk(tensor: Tensor) -> Tensor:
                rows_per_block = len(tensor) // block_count
                if not rows_per_block:  # all blocks share the tensor
                    return tensor
                return tensor[start * rows_per_block : (start + chunk_size) * rows_per_block]

            chunk = replace(
                batch,
                weights=slice_chunk(batch.weights),
                query_keys=slice_chunk(batch.query_keys),
                negatives=slice_chunk(batch.negatives),
            )
            chunk_weights = Weights(**{name: slice_chunk(rows) for name, rows in vars(w).items()})
            chunk_query = tuple(map(slice_chunk, query))
            return self._compute_contrastive_loss(
                chunk,
                chunk_query,
                slice_chunk(answers),
                slice_chunk(negatives),
                chunk_weights,
                side,
            )

        # `answers` is an argument because `checkpoint` restores the random state, and so repeats
        # the dropout masks, only on the devices of its tensor arguments.
        losses = [
            checkpoint(compute_chunk_loss, start, answers, use_reentrant=False)
            for start in range(0, block_count, chunk_size)
        ]
        return torch.stack(losses).sum()

    def _compute_contrastive_loss(
        self, batch: Batch, query: Query, answers: Tensor, negatives: Tensor, w: Weights, side: Side
    ) -> Tensor:
        """Return the loss of `answers` [G, S, width] against `negatives` [P, N, width]."""
        if self.costly_ranking and len(negatives) == len(batch.weights):
            # With one pool per fact, the answer joins its negatives in a single forward pass.
            candidates = torch.cat([answers.view(-1, 1, self.width), negatives], dim=1)
            scores = self.score_pools(query, candidates, w, side)
            return self._reduce_scores(batch, scores[:, 0].clone(), scores[:, 1:].clone())
        pooled_query, pools = self.build_pools(query, negatives, w, side)
        if (
            type(self).meet is FormulaModel.meet
            and len(pools) == len(batch.negatives)
            and not isinstance(self.loss, CustomLoss)
            and fused.supports_shapes(pooled_query[0], pools)
        ):
            # The fused kernel computes the scores and the loss together.
            query_vectors, answers = pooled_query[0], self.project(answers, w, side)
            if self.adds_constant:  # as one more coordinate of the dot product
                answers, pools = pad(answers, (0, 1), value=1), pad(pools, (0, 1), value=1)
                query_vectors = torch.cat(pooled_query, dim=2)
            mask_arguments = batch.known_keys, batch.query_keys, batch.negatives
            parameters = self.loss.get_parameters(self.logit_offset)
            return fused.compute_fused_loss(
                query_vectors,
                answers,
                pools,
                self.measure,
                mask_arguments,
                batch.weights,
                parameters,
            )
        positive_scores = self.score_pools(query, answers.view(-1, 1, self.width), w, side).view(-1)
        negative_scores = (
            self.meet(pooled_query, pools, side).view(len(positive_scores), -1).float()
        )
        if not self.meet.__module__.startswith("tercet."):
            # The loss overwrites the scores, which the backward pass of a user's `meet` may read.
            negative_scores = negative_scores.clone()
        return self._reduce_scores(batch, positive_scores, negative_scores)

    def _reduce_scores(
        self, batch: Batch, positive_scores: Tensor, negative_scores: Tensor
    ) -> Tensor:
        """Return the loss of scores [G * S] and [G * S, N]. `negative_scores` is overwritten."""
        masked_scores = mask_known_positives(
            negative_scores, batch.known_keys, batch.query_keys, batch.negatives
        )
        return self.loss.compute_sum(
            positive_scores, masked_scores, batch.weights, self.logit_offset
        )

    def _compute_penalty(self, factor: Tensor, scale: float, fact_weights: Tensor) -> Tensor:
        """Return L2 and N3 of `factor` [G or 1, S or 1, ...], once per fact that uses each row."""
        row_count, row_weights = factor.shape[0] * factor.shape[1], fact_weights
        if row_count < len(fact_weights):
            row_weights = fact_weights.view(row_count, -1).sum(1)
        is_complex = self.reals_per_dim == 2 and factor.shape[2:] == (self.width,)
        return compute_penalty(
            factor, row_weights, scale * self.options.l2, scale * self.options.n3, is_complex
        )

    def _compute_relation_loss(self, batch: Batch, anchors: Tensor, answers: Tensor) -> Tensor:
        """Return the cross-entropy of each fact's relation, given its two entities."""
        scores = self._score_relations(
            anchors.flatten(0, 1), answers.view(-1, 1, self.width), batch.side
        )
        targets = batch.relations.expand_as(batch.anchors).flatten()
        return (cross_entropy(scores.float(), targets, reduction="none") * batch.weights).sum()

    def _score_relations(self, anchors: Tensor, answers: Tensor, side: Side) -> Tensor:
        """Score all R training relations between anchors [B, width] and answers [B, 1, width].

        The result is [B, R].
        """
        relation_count = self.trained_relation_count
        relations = torch.arange(relation_count, device=self.device)
        w, side = self.read_weights(relations.unsqueeze(1), side)
        if self.linear_in_relation:
            # The score is r . ds/dr, so one matrix product scores all relations.
            ((name, rows),) = vars(w).items()
            placeholder = anchors.new_zeros(1, len(anchors), rows.shape[2], requires_grad=True)
            (query,) = self.make_query(anchors.unsqueeze(0), Weights(**{name: placeholder}), side)
            (score_gradient,) = torch.autograd.grad(
                query, placeholder, answers.transpose(0, 1), create_graph=True
            )
            return score_gradient[0] @ rows.squeeze(1).T

        def score_chunk(anchors: Tensor, answers: Tensor) -> Tensor:
            query = self.make_query(anchors.expand(relation_count, -1, -1), w, side)
            scores = self.score_pools(query, answers.repeat(relation_count, 1, 1), w, side)
            return scores.view(relation_count, -1).T

        floats_per_fact = relation_count * (self.width + self.floats_per_query)
        chunk_size = self._get_max_chunk_size(2 * _ACTIVATION_COPIES * floats_per_fact)
        chunks = zip(anchors.split(chunk_size), answers.split(chunk_size), strict=True)
        return torch.cat([checkpoint(score_chunk, *chunk, use_reentrant=False) for chunk in chunks])
