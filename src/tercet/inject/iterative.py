"""`inject=iterative`: alternate between scoring axioms and training on what they infer."""

from collections.abc import Callable
from dataclasses import replace
from math import ceil

import numpy as np
import torch
from numpy import ndarray

from tercet.evaluation.task import Task
from tercet.graph.sparsity import find_sparse_entities
from tercet.inject.injectable import get_assigned_rules
from tercet.inject.method import InjectionMethod
from tercet.inject.operators import score_axioms
from tercet.models import EmbeddingModel, Model
from tercet.models.injection import WeightedTriples
from tercet.rules.grounding import ground_rules, index_training_facts
from tercet.rules.language import SELF, Rules, encode_directed_relation

_MAX_CANDIDATE_AXIOMS = 100_000  # all are scored before every epoch
_GROUNDINGS_PER_TRIPLE = 100  # the search limit, per triple that an axiom may infer


class IterativeInjection(InjectionMethod[EmbeddingModel]):
    """IterE's training loop (Zhang et al., 2019), for models that have an `algebra`.

    During fitting, `model.rules` holds the candidate axioms. `fit_fusion` replaces them by the
    accepted axioms, with their scores as weights.
    """

    model_requirement = "relation operators that compose"

    @classmethod
    def supports_model(cls, model_class: type[Model]) -> bool:
        return model_class.algebra is not None

    def find_supported_rules(self, model: EmbeddingModel, rules: Rules) -> ndarray:
        is_reflexive = (rules.answer == SELF) & (rules.lengths == 0)
        is_short_path = rules.closed & (rules.lengths <= 2)
        max_relations = np.column_stack([rules.head, rules.body]).max(1)
        is_trained = max_relations < encode_directed_relation(model.trained_relation_count)
        return (is_reflexive | is_short_path) & ~rules.negated & is_trained

    def filter_rules(self, model: EmbeddingModel, rules: Rules) -> Rules:
        rules = rules[rules.weight >= self.settings.min_weight]
        rules = rules[self.find_supported_rules(model, rules)]
        return rules.sort_by_weight()[:_MAX_CANDIDATE_AXIOMS]

    def prepare_training(self, model: EmbeddingModel, batch_size: int, seed: int) -> str:
        graph = model.graph
        self.edges, self.seed = index_training_facts(graph), seed
        self.is_sparse = find_sparse_entities(graph, self.settings.sparsity).numpy()
        # A triple's key is its flat index in an array of this shape.
        self.key_shape = len(graph.entities), len(graph.relations), len(graph.entities)
        self.keys_by_axiom: dict[int, ndarray] = {}  # caches `_infer_keys`
        sparse_count = self.is_sparse[: graph.count_entities_up_to_split("train")].sum()
        return (
            f"{len(get_assigned_rules(model)):,} candidate axioms may infer triples for "
            f"{sparse_count:,} sparse entities."
        )

    def get_epoch_triples(self, model: EmbeddingModel) -> WeightedTriples | None:
        """Return what the accepted axioms infer, each triple weighted by its best axiom's score."""
        if model.current_epoch + 1 < self.settings.start_epoch:
            return None
        axiom_indices, scores = self._select_axioms(model)
        candidates = get_assigned_rules(model)
        axiom_keys = [self._get_inferred_keys(candidates, i) for i in axiom_indices.tolist()]
        keys = np.concatenate([np.empty(0, int), *axiom_keys])
        key_scores = np.repeat(scores, list(map(len, axiom_keys)))
        # The axioms are in descending order of score, so a key's first occurrence is its best.
        unique_keys, first_indices = np.unique(keys, return_index=True)
        max_triple_count = ceil(self.settings.added_share * len(model.graph.train))
        selected = np.sort(first_indices.argsort()[:max_triple_count])
        triples = np.stack(np.unravel_index(unique_keys[selected], self.key_shape), axis=1)
        weights = key_scores[first_indices[selected]] * self.settings.weight
        return WeightedTriples(torch.from_numpy(triples), torch.from_numpy(weights))

    def fit_fusion(
        self, model: EmbeddingModel, create_validation_task: Callable[[], Task], metric: str
    ) -> None:
        axiom_indices, scores = self._select_axioms(model)
        model.rules = replace(get_assigned_rules(model)[axiom_indices], weight=scores)
        super().fit_fusion(model, create_validation_task, metric)

    def _select_axioms(self, model: EmbeddingModel) -> tuple[ndarray, ndarray]:
        """Return the indices and scores of the axioms above `settings.threshold`, best first."""
        assert model.algebra is not None
        candidates, operators = get_assigned_rules(model), model.compute_relation_operators()
        scores = score_axioms(candidates, operators, model.algebra, self.settings.compare)
        indices = np.argsort(-scores, kind="stable")[: self.settings.max_rules]
        indices = indices[scores[indices] > self.settings.threshold]
        return indices, scores[indices]

    def _get_inferred_keys(self, candidates: Rules, axiom_index: int) -> ndarray:
        if axiom_index not in self.keys_by_axiom:
            self.keys_by_axiom[axiom_index] = self._infer_keys(candidates[[axiom_index]])
        return self.keys_by_axiom[axiom_index]

    def _infer_keys(self, axiom: Rules) -> ndarray:
        """Return the keys of the new triples with a sparse entity that `axiom` infers.

        The result is empty if there are more than `settings.max_inferred`.
        """
        max_inferred, keys = self.settings.max_inferred, np.empty(0, int)
        limit = _GROUNDINGS_PER_TRIPLE * max_inferred
        for groundings in ground_rules(axiom, self.edges, limit, self.seed):
            heads, relations, tails = columns = groundings.conclusions.numpy().T
            is_fact = self.edges.contains_edges(encode_directed_relation(relations), heads, tails)
            is_selected = (self.is_sparse[heads] | self.is_sparse[tails]) & ~is_fact
            keys = np.union1d(keys, np.ravel_multi_index(columns[:, is_selected], self.key_shape))
        return keys if len(keys) <= max_inferred else np.empty(0, int)
