"""The contract of embedding models, and the triple scoring and ranking that derive from it.

A model's score is `meet(query(anchor, w, side), project(candidate, w, side), side)`. Tensor shapes
use these dimensions:

- G: blocks in a batch. If the model is `by_relation`, all triples of a block have one relation.
- S: triples in a block.
- P: candidate pools, which is 1 (one for the batch), G (one per block) or G * S (one per triple).
- N: candidates in a pool.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import lru_cache
from math import prod
from types import SimpleNamespace
from typing import Any, cast

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from tercet.evaluation.task import Ranker
from tercet.graph.graph import Graph, Side
from tercet.kernels.distance import compute_pairwise_scores
from tercet.kernels.pairs import DOT
from tercet.kernels.transfer import move_to_device, move_to_host
from tercet.models.base import Model
from tercet.models.embedding.entities import Entities
from tercet.training.tables import Constraint, Table

Query = tuple[Tensor, ...]  # the outputs of `query`, each [G, S, ...]
# Declared weights by name: [G, S or 1, *shape] for a block's relations, [1, 1, *shape] if shared.
Weights = SimpleNamespace

# Bounds on the intermediate floats held at a time outside training.
_CPU_CHUNK_FLOATS = 2**22
_GPU_CHUNK_FLOATS = 2**26


def transform(vectors: Tensor, matrices: Tensor) -> Tensor:
    """Multiply each block of row vectors by its matrix, without copying the matrix per triple.

    Args:
        vectors: `[G or 1, S, a]`, such as anchors or candidates.
        matrices: `[G or 1, 1, a, b]`, such as a declared weight `w.M`.

    Returns:
        The products, `[G, S, b]`.
    """
    if (block_count := matrices.shape[0]) == 1:
        return vectors @ matrices.squeeze((0, 1))
    if vectors.shape[0] != block_count:
        vectors = vectors.expand(block_count, -1, -1)
    return torch.bmm(vectors, matrices.squeeze(1))


class FormulaModel(Model):
    """A subclass declares its weights in `build` and its formula in `query`, `project`, `meet`."""

    class Options(Model.Options):
        """conf/model/_embedding.yaml and conf/entities/free.yaml describe these options."""

        dim: PositiveInt = 100
        entity_vectors: bool = True
        word_vectors: bool = False
        init_scale: PositiveFloat = 1.0
        constraint: Constraint = "none"
        unit_inputs: bool = False
        reciprocal: bool = False
        dropout: float = Field(default=0.0, ge=0, lt=1)
        l2: NonNegativeFloat = 0.0
        n3: NonNegativeFloat = 0.0
        relation_loss: NonNegativeFloat = 0.0

    options: Options
    measure = DOT  # how the default `meet` compares a query vector with a candidate
    adds_constant = False  # whether `meet` adds a second query tensor [G, S, 1] to a dot product
    reals_per_dim = 1  # 2 for complex vectors
    floats_per_pair = 1  # the activations of `meet` for one query and candidate, in training

    def __init__(self, graph: Graph, **options: Any) -> None:
        super().__init__(graph, **options)
        self.width = self.options.dim * self.reals_per_dim
        self.std = self.options.init_scale / self.width**0.5  # the default of `declare`
        self.projects = type(self).project is not FormulaModel.project
        # The floats that `project` allocates per candidate.
        self.projected_width = self.width if self.projects else 0
        # Whether a block must have one relation, so that a matrix is never gathered per triple.
        self.by_relation = self.projects
        self.entities = Entities(
            graph,
            self.width,
            self.std,
            self.options.constraint,
            has_entity_vectors=self.options.entity_vectors,
            has_word_vectors=self.options.word_vectors,
        )
        self.per_relation, self.shared = nn.ModuleDict(), nn.ModuleDict()
        self.penalty_scales: dict[str, float] = {}  # by weight name
        self.build(self.width)

    @abstractmethod
    def build(self, width: int) -> None:
        """Declare the model's weights with `declare`. The constructor calls this once.

        Entity vectors need no declaration. Ordinary `nn.Parameter`s and layers also work, as
        weights that all relations share.

        Args:
            width: The number of floats in an entity vector: `options.dim`, or twice that for
                complex vectors.
        """

    @abstractmethod
    def query(self, anchor: Tensor, w: Weights, side: Side) -> Tensor | Query:
        """Compute the part of the score that depends only on the anchor and the relation.

        Args:
            anchor: The vectors `[G, S, width]` of the known entities: heads if `side` is
                `Side.TAIL`, and tails otherwise.
            w: The declared weights. `w.NAME` is `[G, S or 1, *shape]`, or `[1, 1, *shape]` if
                it is shared.
            side: The end of the triple to predict. With `reciprocal=True` it is always
                `Side.TAIL`, and head queries get the weights of the inverse relation.

        Returns:
            A tensor or a tuple of tensors, each `[G, S, ...]`. The default `meet` expects one
                tensor with the width of a projected candidate.
        """

    def project(self, candidates: Tensor, w: Weights, side: Side) -> Tensor:
        """Apply a relation-specific projection to the candidates. The default is the identity.

        If a subclass overrides this method, each block has one relation.

        Args:
            candidates: Entity vectors, `[G or 1, N, width]`.
            w: The declared weights, as for `query`.
            side: The end of the triple that the candidates fill.

        Returns:
            The candidates as projected by each block's relation, `[G, N, ...]`.
        """
        return candidates

    def meet(self, query: Query, candidates: Tensor, side: Side) -> Tensor:
        """Score each query against each candidate of its pool. The default applies `measure`.

        Override this method for a scoring head that is neither a dot product nor a distance.

        Args:
            query: The outputs of `query` as a tuple, grouped by pool: each is `[P, S, ...]`.
            candidates: The outputs of `project`, `[P, N, ...]`.
            side: The end of the triple that the candidates fill.

        Returns:
            Scores `[P, S, N]`, higher for more plausible triples.
        """
        scores = compute_pairwise_scores(query[0], candidates, self.measure)
        return scores.add_(query[1]) if self.adds_constant else scores

    def declare(
        self,
        name: str,
        *shape: int,
        std: float | None = None,
        mean: Tensor | float = 0.0,
        diagonal: float = 0.0,
        shared: bool = False,
        constraint: Constraint = "none",
        penalised: bool = True,
    ) -> None:
        """Add a trainable weight, which `query` and `project` read as `w.NAME`.

        If the weight is a matrix per relation, each block has one relation.

        Args:
            name: The attribute of `w`, and part of the weight's `state_dict` key.
            *shape: The shape of one relation's weight.
            std: The standard deviation of the initial values; by default,
                `options.init_scale / sqrt(width)`.
            mean: The mean of the initial values.
            diagonal: Added to the diagonal of each initial matrix.
            shared: Whether all relations share one weight, instead of having one each.
            constraint: The norm of each weight after a step: any (`"none"`), at most 1 (`"ball"`)
                or 1 (`"unit"`).
            penalised: Whether the `l2` and `n3` options apply to the weight.
        """
        row_count = 1 if shared else len(self.graph.relations) * (1 + self.options.reciprocal)
        std = self.std if std is None else std
        tables = self.shared if shared else self.per_relation
        tables[name] = Table(row_count, shape, std, mean, constraint, diagonal)
        if penalised:
            # A matrix is penalized by the mean over its rows, so it is on the scale of a vector.
            self.penalty_scales[name] = 1 / prod(shape[:-1])
        self.by_relation |= len(shape) > 1 and not shared

    def declare_identity(self, name: str, rows: int, columns: int, shared: bool = False) -> None:
        """Declare a matrix initialized near the identity, which trains far better than random."""
        self.declare(name, rows, columns, std=0.1 / rows**0.5, diagonal=1.0, shared=shared)

    @property
    def floats_per_query(self) -> int:
        """An upper bound on the intermediate floats needed to score one triple."""
        return self.floats_per_pair * (1 if self.projects else self.width) + self.projected_width

    @property
    def _chunk_floats(self) -> int:
        return _CPU_CHUNK_FLOATS if self.thresholds.is_cpu else _GPU_CHUNK_FLOATS

    def normalize_inputs(self, vectors: Tensor) -> Tensor:
        """Scale `vectors` [..., width] to unit norm if `options.unit_inputs` is set."""
        return nn.functional.normalize(vectors, dim=-1) if self.options.unit_inputs else vectors

    def read_weights(self, relations: Tensor, side: Side) -> tuple[Weights, Side]:
        """Return the arguments `w` and `side` of the formula for `relations` [G, S or 1]."""
        if self.options.reciprocal:
            relations, side = 2 * relations + side, Side.TAIL
        weights = {name: table.forward(relations) for name, table in self.per_relation.items()}
        for name, table in self.shared.items():
            weights[name] = cast(Table, table).read_only_row()
        return Weights(**weights), side

    def get_relation_rows(self, relations: Tensor, side: Side = Side.TAIL) -> Tensor:
        """Return the row indices, in the per-relation tables, for queries on `side`."""
        return 2 * relations + side if self.options.reciprocal else relations

    def make_query(self, anchors: Tensor, w: Weights, side: Side) -> Query:
        """Call `query`, and return its outputs as a tuple, each broadcast to [G, S, ...]."""
        query = self.query(anchors, w, side)
        if isinstance(query, Tensor):
            return (query,)
        return tuple(tensor.expand(*anchors.shape[:2], *tensor.shape[2:]) for tensor in query)

    def build_pools(
        self, query: Query, candidates: Tensor, w: Weights, side: Side
    ) -> tuple[Query, Tensor]:
        """Project `candidates` [P, N, width] and group `query` by pool, as `meet` expects."""
        block_count = len(query[0])
        pool_count, pool_size, width = candidates.shape
        if self.projects:
            candidates_by_block = candidates.view(min(pool_count, block_count), -1, width)
            candidates = self.project(candidates_by_block, w, side)
            pool_count = max(pool_count, len(candidates))  # a shared pool becomes one per block
            candidates = candidates.reshape(pool_count, pool_size, -1)
        if pool_count != block_count:
            query = tuple(tensor.reshape(pool_count, -1, *tensor.shape[2:]) for tensor in query)
        return query, candidates

    def score_pools(self, query: Query, candidates: Tensor, w: Weights, side: Side) -> Tensor:
        """Return the scores [G * S, N] of each query's pool in `candidates` [P, N, width]."""
        scores = self.meet(*self.build_pools(query, candidates, w, side), side)
        return scores.view(-1, candidates.shape[1]).float()

    @torch.no_grad()
    def score_triples(
        self,
        triples: Tensor,
        entities: Callable[[Tensor], Tensor] | None = None,
        side: Side = Side.TAIL,
    ) -> Tensor:
        """Call `forward` without gradients."""
        return self.forward(triples, entities, side)

    def forward(
        self,
        triples: Tensor,
        entities: Callable[[Tensor], Tensor] | None = None,
        side: Side = Side.TAIL,
    ) -> Tensor:
        """Score triples, with gradients.

        Args:
            triples: Ids `[n, 3]` of head, relation and tail.
            entities: Maps entity ids `[...]` to vectors `[..., width]`, in place of the model's.
            side: The end of each triple that is scored as the answer to a query.

        Returns:
            Scores `[n]`.
        """
        embed_entities = entities or self.entities
        sort_result = move_to_host(triples)[:, 1].sort(stable=True)
        relations, order = (move_to_device(tensor, triples.device) for tensor in sort_result)
        anchor_ids = triples[order, side.anchor_column]
        answer_ids = triples[order, side.answer_column]
        scores = self.thresholds.new_empty(len(triples))
        max_block_size = max(1, self._chunk_floats // (self.width + self.floats_per_query))
        for rows, block_relations in self._split_blocks(relations, max_block_size):
            w, formula_side = self.read_weights(block_relations, side)
            anchors = self.normalize_inputs(embed_entities(anchor_ids[None, rows]))
            query = self.make_query(anchors, w, formula_side)
            answers = self.normalize_inputs(embed_entities(answer_ids[rows, None]))
            scores[order[rows]] = self.score_pools(query, answers, w, formula_side).squeeze(1)
        return scores

    @torch.no_grad()
    def ranker(self, entities: int | None = None) -> Ranker:
        """Return a function that scores the first `entities` entities, or all, for each query."""
        entity_vectors = self.entities.get_first_rows(entities or self.entities.count)
        candidates = self.normalize_inputs(entity_vectors).unsqueeze(0)

        @lru_cache(maxsize=1)
        def project_candidates(relation: int, side: Side) -> Tensor:
            relation_ids = torch.full((1, 1), relation, device=candidates.device)
            w, formula_side = self.read_weights(relation_ids, side)
            chunks = candidates.split(max(1, self._chunk_floats // self.projected_width), dim=1)
            projections = [self.project(chunk, w, formula_side) for chunk in chunks]
            return torch.cat(projections, dim=1) if len(projections) > 1 else projections[0]

        @torch.no_grad()
        def score_candidates(anchors: Tensor, relations: Tensor, side: Side) -> Tensor:
            anchor_vectors = self.normalize_inputs(self.entities(anchors)).unsqueeze(0)
            formula_side = Side.TAIL if self.options.reciprocal else side
            if not self.projects:
                query = self._build_merged_query(anchor_vectors, relations, side)
                return self.meet(query, candidates, formula_side)[0]
            scores, host_relations = [], move_to_host(relations).tolist()
            for rows, block_relations in self._split_blocks(relations, len(relations)):
                w, _ = self.read_weights(block_relations, side)
                query = self.make_query(anchor_vectors[:, rows], w, formula_side)
                projected_candidates = project_candidates(host_relations[rows.start], side)
                scores.append(self.meet(query, projected_candidates, formula_side)[0])
            return torch.cat(scores) if len(scores) > 1 else scores[0]

        return score_candidates

    def _split_blocks(self, relations: Tensor, max_size: int) -> Iterator[tuple[slice, Tensor]]:
        """Split `relations` [n] into consecutive blocks of at most `max_size` rows.

        Yields each block's rows and its relations: [1, 1] if `by_relation`, and otherwise [1, S].
        """
        run_lengths = [len(relations)]
        if self.by_relation:
            _, counts = move_to_host(relations).unique_consecutive(return_counts=True)
            run_lengths = counts.tolist()
        run_end = 0
        for run_length in run_lengths:
            run_start, run_end = run_end, run_end + run_length
            for start in range(run_start, run_end, max_size):
                rows = slice(start, min(start + max_size, run_end))
                yield rows, relations[None, rows][:, : 1 if self.by_relation else None]

    def _build_merged_query(self, anchors: Tensor, relations: Tensor, side: Side) -> Query:
        """Return one block [1, Q, ...] for `anchors` [1, Q, width] with any `relations` [Q]."""
        blocks = [
            (anchors[:, rows], block_relations)
            for rows, block_relations in self._split_blocks(relations, len(relations))
        ]
        if not anchors.is_cpu and len(blocks) > 1:
            # On a GPU, gathering a small matrix per query is faster than a launch per relation.
            relation_floats = sum(weight[0].numel() for weight in self.per_relation.parameters())
            chunk_size = self._chunk_floats // (self.width**2 + relation_floats)
            if chunk_size * len(blocks) > 2 * len(relations):
                anchor_chunks = anchors.transpose(0, 1).split(chunk_size)
                relation_chunks = relations.unsqueeze(1).split(chunk_size)
                blocks = list(zip(anchor_chunks, relation_chunks, strict=True))
        queries = [
            self.make_query(block_anchors, *self.read_weights(block_relations, side))
            for block_anchors, block_relations in blocks
        ]
        return tuple(
            torch.cat([tensor.flatten(0, 1) for tensor in block_outputs]).unsqueeze(0)
            for block_outputs in zip(*queries, strict=True)
        )
