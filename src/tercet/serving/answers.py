"""Finding the best answers to queries, by id."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tercet.common.errors import TercetError
from tercet.evaluation.link import compute_tile_size
from tercet.graph.entity_types import TypeConstraints, format_type_names
from tercet.graph.graph import Side
from tercet.graph.index import TripleIndex
from tercet.kernels.ranks import find_top_candidates
from tercet.models import Model
from tercet.models.scores import TwoSidedScorer, require_finite_scores
from tercet.serving.coverage import Coverage

_TILE_MB = 256
_TILE_QUERIES = 128  # small, because each call page-faults on newly allocated memory
_RELATION_TILE_TRIPLES = 2**18  # scored at a time for relation queries


class Answers(NamedTuple):
    """One row per answer, ordered by query and then by descending score."""

    query_indices: Tensor  # [n]
    triples: Tensor  # [n, 3]
    scores: Tensor  # [n]
    is_known: Tensor  # [n]


class _Tile(NamedTuple):
    column: int  # the column of the triple that is predicted
    query_indices: Tensor  # [Q]
    scores: Tensor  # [Q, candidates], with -inf for an excluded candidate


class AnswerSearch:
    """Ranks all candidates of a query, except those that must not be proposed.

    Those are triples labelled false, self-loops in a relation that has none among `facts` [n, 3],
    triples outside `coverage`, and triples that violate `constraints` and are not among `facts`.
    """

    def __init__(
        self,
        model: Model,
        scorer: TwoSidedScorer,
        facts: Tensor,
        coverage: Coverage,
        constraints: TypeConstraints | None,
    ) -> None:
        self._model, self._scorer = model, scorer
        self._coverage, self._constraints = coverage, constraints
        self._entity_count = len(model.graph.entities)
        self._relation_count = len(model.graph.relations)
        self._known_index = TripleIndex(facts, self._entity_count, self._relation_count)
        self._has_self_loop = torch.zeros(self._relation_count, dtype=torch.bool)
        self._has_self_loop[facts[facts[:, 0] == facts[:, 2], 1]] = True
        false_triples = model.graph.false_triples
        false_triples = false_triples[~self._known_index.contains_triples(false_triples)]
        self._false_index = None
        if len(false_triples):
            self._false_index = TripleIndex(false_triples, self._entity_count, self._relation_count)

    def find_type_violations(self, triples: Tensor) -> Tensor:
        """Mask [n] of the `triples` [n, 3] that violate the constraints and are not known facts."""
        if self._constraints is None:
            return torch.zeros(len(triples), dtype=torch.bool)
        is_known = self._known_index.contains_triples(triples)
        return self._constraints.find_violations(triples) & ~is_known

    def find_answers(
        self, queries: Tensor, top: int, include_known: bool, type_names: Sequence[str] = ()
    ) -> Answers:
        """The `top` best answers to each of `queries` [Q, 3], whose missing part is -1.

        If there are `type_names`, each answer is an entity with one of them.
        """
        if top < 1:
            raise TercetError(f"top must be at least 1; got {top}.")
        is_requested = self._find_requested_entities(queries, type_names) if type_names else None
        tile_answers = [(queries[:0, 0], queries[:0], torch.empty(0))]
        for column, query_indices, scores in self._score_tiles(queries, include_known):
            if is_requested is not None:
                scores.masked_fill_(~is_requested, -torch.inf)
            best_scores, answer_ids = find_top_candidates(scores, min(top, scores.shape[1]))
            rows, ranks = (best_scores != -torch.inf).nonzero(as_tuple=True)
            triples = queries[query_indices[rows]]
            triples[:, column] = answer_ids[rows, ranks]
            answer_scores = require_finite_scores(best_scores[rows, ranks], self._model)
            tile_answers.append((query_indices[rows], triples, answer_scores))
        query_indices, triples, scores = map(torch.cat, zip(*tile_answers, strict=True))
        query_indices, order = query_indices.sort(stable=True)
        triples = triples[order]
        return Answers(
            query_indices, triples, scores[order], self._known_index.contains_triples(triples)
        )

    def _find_requested_entities(self, queries: Tensor, type_names: Sequence[str]) -> Tensor:
        """Mask [E] of the entities of `type_names`. Raises TercetError if no query takes any."""
        if (constraints := self._constraints) is None:
            raise TercetError(
                "type needs entity types, and this graph has none. Give them in a node table: "
                "data.nodes=FILE."
            )
        if (queries[:, 1] < 0).any():
            raise TercetError("type restricts a predicted head or tail, not a predicted relation.")
        is_requested = constraints.find_entities_of_types(type_names)
        slots = [
            (relation, side)
            for side in Side
            for relation in queries[queries[:, side.answer_column] < 0, 1].unique().tolist()
        ]
        masks = (constraints.find_accepted_entities(*slot) for slot in slots)
        if slots and not any((is_accepted & is_requested).any() for is_accepted in masks):
            relation, side = slots[0]
            raise TercetError(
                f"The {side.name.lower()} of {self._model.graph.relations[relation]!r} takes "
                f"{format_type_names(constraints.list_slot_types(relation, side))}, and not "
                f"{format_type_names(type_names)}."
            )
        return is_requested

    def _score_tiles(self, queries: Tensor, include_known: bool) -> Iterator[_Tile]:
        indexes = (self._false_index, None if include_known else self._known_index)
        exclusions = [index for index in indexes if index is not None]
        order = queries[:, 1].argsort(stable=True)
        for side in Side:
            selected = order[queries[order, side.answer_column] < 0]
            tile_size = min(_TILE_QUERIES, compute_tile_size(self._entity_count, _TILE_MB))
            for indices in selected.split(tile_size) if len(selected) else ():
                scores = self._score_entities(queries[indices], side, exclusions)
                yield _Tile(side.answer_column, indices, scores)
        selected = order[queries[order, 1] < 0]
        tile_size = max(1, _RELATION_TILE_TRIPLES // self._relation_count)
        for indices in selected.split(tile_size) if len(selected) else ():
            yield _Tile(1, indices, self._score_relations(queries[indices], exclusions))

    def _score_entities(self, queries: Tensor, side: Side, exclusions: list[TripleIndex]) -> Tensor:
        """Scores [Q, E] of every entity as the answer to `queries` [Q, 3] on `side`."""
        anchors, relations = queries[:, side.anchor_column], queries[:, 1]
        anchors, relations = anchors.contiguous(), relations.contiguous()
        scores = self._scorer.ranker(anchors, relations, side)
        for index in exclusions:
            scores[index.find_answers(anchors, relations, side)] = -torch.inf
        (rows,) = torch.where(~self._has_self_loop[relations])
        scores[rows, anchors[rows]] = -torch.inf
        self._coverage.mask_scores(scores, anchors, relations, side)
        self._mask_ill_typed_answers(scores, anchors, relations, side)
        return scores

    def _mask_ill_typed_answers(
        self, scores: Tensor, anchors: Tensor, relations: Tensor, side: Side
    ) -> None:
        """Set `scores` [Q, E] to -inf where the answer's type does not fit, except for facts."""
        if self._constraints is None:
            return
        known_cells = self._known_index.find_answers(anchors, relations, side)
        known_scores = scores[known_cells]
        distinct_relations, counts = relations.unique_consecutive(return_counts=True)
        blocks = scores.split(counts.tolist())
        for relation, block in zip(distinct_relations.tolist(), blocks, strict=True):
            is_accepted = self._constraints.find_accepted_entities(relation, side)
            block.masked_fill_(~is_accepted, -torch.inf)
        scores[known_cells] = known_scores

    def _score_relations(self, queries: Tensor, exclusions: list[TripleIndex]) -> Tensor:
        """Scores [Q, R] of every relation between the head and tail of `queries` [Q, 3]."""
        triples = queries.repeat_interleave(self._relation_count, dim=0)
        triples[:, 1] = relations = torch.arange(self._relation_count).repeat(len(queries))
        is_excluded = (triples[:, 0] == triples[:, 2]) & ~self._has_self_loop[relations]
        is_excluded |= ~self._coverage.relation_mask[relations]
        is_excluded |= self._coverage.find_unconcluded(triples)
        if self._constraints is not None:
            is_excluded |= self.find_type_violations(triples)
        for index in exclusions:
            is_excluded |= index.contains_triples(triples)
        scores = self._scorer.score_tail_queries(triples)
        return scores.masked_fill(is_excluded, -torch.inf).view(-1, self._relation_count)
