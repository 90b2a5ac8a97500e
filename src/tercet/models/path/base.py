"""The base class of differentiable rule learners, which have no per-entity parameters.

Shapes: B queries, Q distinct query relations, L chains of T steps, and K operators. An operator is
a directed relation or the identity. A query relation is a directed relation.
"""

from abc import abstractmethod
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, Self

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from tercet.common.memory import require_memory
from tercet.evaluation.task import Ranker
from tercet.graph.graph import Graph, Side
from tercet.kernels.adjacency import Adjacency
from tercet.kernels.propagation import PathSums, add_path_scores, compute_path_sums
from tercet.kernels.tracing import find_supporting_paths, find_top_sequences
from tercet.models.trainable import TrainableModel
from tercet.rules.adjacency import build_adjacency_index
from tercet.rules.chains import build_learned_rules, build_path_explanations
from tercet.rules.explanations import Explanation
from tercet.rules.language import Rules, encode_directed_relation
from tercet.rules.writing import summarize_rules
from tercet.training.batches import Batch

MIN_PATH_TOTAL = 1e-20  # lower bound on a sum of path weights that is used as a divisor
# The fraction of the filtered answers' weight that stays in the loss's denominator. It exceeds the
# rounding error of subtracting that weight from the total.
_RETAINED_FILTERED_FRACTION = 1e-4
_RELATIONS_PER_GROUP = 64  # query relations whose attention is computed together
_RELATIONS_PER_BEAM_SEARCH = 16
_RULE_BEAM_WIDTH = 256
_PATH_SAMPLING_THRESHOLD = 0.002  # paths with a smaller fraction of the score are sampled


class Attention(NamedTuple):
    step_weights: Tensor  # [Q, T, K, L]: the weight of each operator at each step of each chain
    mixture_state: Tensor  # [Q, ...]: the input of `PathModel.compute_chain_weights`


class PathModel(TrainableModel):
    """A network maps the query relation to chains of attention over the graph's operators.

    A path's weight in a chain is the product of its operators' attention. An entity's score is a
    weighted sum, over the chains, of the weight of the paths from the query's entity to it.

    Options:

    - `length`: the number of steps, which is the maximum length of a rule's body.
    - `dim`: the size of the query relation embeddings and of the LSTM states.
    - `normalize`: whether each step's entity weights are normalised to sum to 1. If false, scores
      are weighted path counts.
    - `returns`: whether the query's entity may be its answer. If false, it may only for relations
      that have a self-loop in the training split.
    - `floor`: added to the answer's probability in the loss, which limits the gradient of facts
      that almost no path supports.
    """

    class Options(TrainableModel.Options):
        length: int = Field(default=3, ge=1, le=32)
        dim: PositiveInt = 128
        normalize: bool = True
        returns: bool = False
        floor: float = Field(default=1e-4, ge=1e-12, le=1)  # a lower one could overflow gradients

    options: Options
    reflexive: Tensor  # [R]: whether the anchor of a query may be its answer
    inductive = True
    required_choices: ClassVar = {"loss": "softmax", "negatives": "all"}

    def __init__(self, graph: Graph, **options: Any) -> None:
        super().__init__(graph, **options)
        self.relation_count = graph.count_relations_up_to_split("train")
        self._set_graph(graph)
        self._require_attention_memory()
        heads, relations, tails = graph.train.unbind(1)
        has_self_loop = torch.isin(torch.arange(self.relation_count), relations[heads == tails])
        self.register_buffer("reflexive", has_self_loop | self.options.returns)
        self.query_embeddings = nn.Parameter(torch.randn(2 * self.relation_count, self.options.dim))

    @property
    @abstractmethod
    def chain_count(self) -> int:
        """The number of chains, L."""

    @abstractmethod
    def compute_attention(self, query_relations: Tensor) -> Attention:
        """Run the network on the directed relations `query_relations` [Q]."""

    @abstractmethod
    def compute_chain_weights(self, mixture_state: Tensor, path_totals: Tensor | None) -> Tensor:
        """Return each chain's weight [B, L] in the score.

        `path_totals` [B, L] is the total weight of each chain's paths from the query's anchor. The
        weights are normalised by it unless it is None.
        """

    def _set_graph(self, graph: Graph) -> None:
        """Use the training facts of `graph` as the edges that paths follow."""
        facts = graph.train[graph.train[:, 1] < self.relation_count]
        self.graph = graph
        self.edges = edges = build_adjacency_index(facts, len(graph.entities), self.relation_count)
        layout = edges.out_starts, edges.out_relations, edges.out_targets
        starts, operators, targets = map(torch.from_numpy, layout)
        self.adjacency = Adjacency(starts, operators, targets, stay=edges.directed_relation_count)

    def _require_attention_memory(self) -> None:
        query_relation_count = min(2 * self.relation_count, 512)
        floats_per_step = 8 * self.adjacency.operator_count * query_relation_count + 2048
        float_count = self.chain_count * self.options.length * floats_per_step
        require_memory(
            4 * float_count, f"The attention of {self.name}", "Lower model.length or model.rank."
        )

    def transfer_to_graph(self, graph: Graph) -> Self:
        model = super().transfer_to_graph(self.graph)  # the training graph sets the weights' shapes
        model._set_graph(graph)
        return model.to(self.device)

    def _compute_query_attention(self, query_relations: Tensor) -> tuple[Attention, Tensor]:
        """Return the attention of the distinct `query_relations`, and each query's index in it."""
        distinct_relations, attention_indices = query_relations.unique(return_inverse=True)
        return self.compute_attention(distinct_relations), attention_indices

    def _compute_finite_chain_weights(self, mixture_state: Tensor, path_totals: Tensor) -> Tensor:
        """Call `compute_chain_weights` in float64, dropping chains with almost no path weight.

        The normalised weight of such a chain would overflow float32.
        """
        if not self.options.normalize:
            return self.compute_chain_weights(mixture_state.double(), None)
        has_paths = path_totals > MIN_PATH_TOTAL
        chain_weights = self.compute_chain_weights(
            mixture_state.double(), path_totals.double().where(has_paths, 0)
        )
        return chain_weights.where(has_paths, 0)

    def _score_queries(self, queries: Tensor, filter_known: bool = False) -> PathSums:
        """Return the summed scores [B] of the answer, the filtered entities and all entities.

        `queries` has rows of (anchor, query relation, answer). No path of a query uses the edge of
        its fact. The filtered entities are the anchor, unless the relation is reflexive, and with
        `filter_known` the query's other training answers.
        """
        anchors, query_relations, answers = queries.unbind(1)
        attention, attention_indices = self._compute_query_attention(query_relations)
        excluded_ids = anchors.where(~self.reflexive[query_relations >> 1], -1)
        path_sums = compute_path_sums(
            self.adjacency,
            attention.step_weights,
            attention_indices,
            anchors,
            (query_relations, answers),
            filter_known,
            excluded_ids,
            self.step_memory_mb,
        )
        chain_weights = self._compute_finite_chain_weights(
            attention.mixture_state[attention_indices], path_sums.total
        )
        answer_scores, filtered_scores, total_scores = (
            (sums * chain_weights).sum(1) for sums in path_sums
        )
        return PathSums(answer_scores * (answers != excluded_ids), filtered_scores, total_scores)

    def compute_batch_loss(self, batch: Batch) -> Tensor:
        """Return the weighted sum of -log(floor + answer's score / unfiltered entities' scores)."""
        relations = batch.relations.expand_as(batch.anchors)
        query_relations = encode_directed_relation(relations, batch.side)
        queries = torch.stack([batch.anchors, query_relations, batch.answers], dim=2).flatten(0, 1)
        rows = batch.weights.nonzero().squeeze(1)  # excludes padding
        rows = rows[queries[rows, 1].argsort(stable=True)]  # the kernel is fastest in this order
        with torch.autocast(self.device.type, enabled=False):
            scores = self._score_queries(queries[rows], filter_known=len(batch.known_keys) > 1)
        normalizers = scores.total - (1 - _RETAINED_FILTERED_FRACTION) * scores.others
        probabilities = scores.answer / normalizers.clamp_min(MIN_PATH_TOTAL)
        return -((probabilities + self.options.floor).log().float() * batch.weights[rows]).sum()

    def _group_by_relation(self, query_relations: Tensor) -> Iterator[Tensor]:
        """Yield indices into `query_relations`, for `_RELATIONS_PER_GROUP` relations at a time.

        Queries whose relation has no training fact are omitted.
        """
        trained_count = len(self.query_embeddings)
        sorted_relations, order = query_relations.sort(stable=True)
        distinct_relations = sorted_relations.unique_consecutive()
        trained_relations = distinct_relations[distinct_relations < trained_count]
        first_relations = trained_relations[::_RELATIONS_PER_GROUP]
        bounds = nn.functional.pad(first_relations, (0, 1), value=trained_count)
        offsets = torch.searchsorted(sorted_relations, bounds).tolist()
        return (order[start:stop] for start, stop in pairwise(offsets))

    @torch.no_grad()
    def score_triples(self, triples: Tensor) -> Tensor:
        """Score `triples` [n, 3]. A triple that is in the graph is scored without its edge."""
        scores = self.query_embeddings.new_zeros(len(triples))
        queries = _convert_to_queries(triples, Side.TAIL)
        for rows in self._group_by_relation(queries[:, 1]):
            scores[rows] = self._score_queries(queries[rows]).answer.to(scores.dtype)
        return scores

    def ranker(self, entities: int | None = None) -> Ranker:
        @torch.no_grad()
        def score_candidates(anchors: Tensor, relations: Tensor, side: Side) -> Tensor:
            query_relations = encode_directed_relation(relations, side)
            candidate_count = entities or self.adjacency.entity_count
            scores = self.query_embeddings.new_zeros(len(anchors), candidate_count)
            for rows in self._group_by_relation(query_relations):
                attention, attention_indices = self._compute_query_attention(query_relations[rows])
                walk = self.adjacency, attention.step_weights, attention_indices, anchors[rows]
                path_totals = compute_path_sums(*walk, memory_mb=self.step_memory_mb).total
                chain_weights = self._compute_finite_chain_weights(
                    attention.mixture_state[attention_indices], path_totals
                ).to(scores.dtype)
                add_path_scores(*walk, chain_weights, scores, rows, self.step_memory_mb)
                scores[rows, anchors[rows]] *= self.reflexive[relations[rows]]
            return scores

        return score_candidates

    @torch.no_grad()
    def export_rules(self) -> Rules:
        """Return the operator sequences of highest weight for each query relation, as rules."""
        heads, bodies, weights = [], [], []
        all_relations = torch.arange(len(self.query_embeddings), device=self.device)
        for query_relations in all_relations.split(_RELATIONS_PER_BEAM_SEARCH):
            attention = self.compute_attention(query_relations)
            chain_weights = self.compute_chain_weights(attention.mixture_state, None)
            sequences, sequence_weights = find_top_sequences(
                attention.step_weights, chain_weights, _RULE_BEAM_WIDTH
            )
            heads.append(query_relations.repeat_interleave(sequence_weights.shape[1]))
            bodies.append(sequences.flatten(0, 1))
            weights.append(sequence_weights.flatten())
        head_array, body_array, weight_array = (
            torch.cat(column).cpu().numpy() for column in (heads, bodies, weights)
        )
        return build_learned_rules(head_array, body_array, weight_array, self.edges)

    def get_result_sections(self) -> dict[str, Any]:
        rules = self.export_rules()
        return {"rules": summarize_rules(rules, self.graph.entities, self.graph.relations)}

    @torch.no_grad()
    def explain_triples(
        self, triples: Tensor, side: Side, count: int = 3
    ) -> list[list[Explanation]]:
        """Return up to `count` explanations per triple.

        An explanation's weight is the fraction of the score that its rule's paths contribute.
        """
        queries = _convert_to_queries(triples.to(self.device), side)
        explanations: list[list[Explanation]] = [[] for _ in triples]
        for rows in self._group_by_relation(queries[:, 1]):
            group_explanations = self._explain_queries(queries[rows], count)
            for row, row_explanations in zip(rows.tolist(), group_explanations, strict=True):
                explanations[row] = row_explanations
        return explanations

    def _explain_queries(self, queries: Tensor, count: int) -> list[list[Explanation]]:
        anchors, query_relations, answers = queries.unbind(1)
        attention, attention_indices = self._compute_query_attention(query_relations)
        walk = self.adjacency, attention.step_weights, attention_indices
        path_sums = compute_path_sums(*walk, anchors, (query_relations, answers))
        chain_weights = self._compute_finite_chain_weights(
            attention.mixture_state[attention_indices], path_sums.total
        )
        scores = (path_sums.answer * chain_weights).sum(1, keepdim=True)
        is_allowed_answer = (anchors != answers) | self.reflexive[query_relations >> 1]
        has_score = (scores > MIN_PATH_TOTAL) & is_allowed_answer[:, None]
        relative_weights = (chain_weights / scores).where(has_score, 0)
        paths = find_supporting_paths(*walk, relative_weights, queries, _PATH_SAMPLING_THRESHOLD)
        heads, query_indices, sequences, path_weights, entity_paths = (
            column.cpu().numpy() for column in (query_relations, *paths)
        )
        return build_path_explanations(
            heads, query_indices, sequences, path_weights, entity_paths, self.edges, count
        )


def _convert_to_queries(triples: Tensor, side: Side) -> Tensor:
    """Convert `triples` [n, 3] to rows of (anchor, query relation, answer)."""
    anchors, answers = triples[:, side.anchor_column], triples[:, side.answer_column]
    return torch.stack([anchors, encode_directed_relation(triples[:, 1], side), answers], dim=1)
