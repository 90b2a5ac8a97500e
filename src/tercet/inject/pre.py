"""`inject=pre`: add the triples that the rules infer to the training data."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tercet.graph.graph import Graph
from tercet.inject.injectable import InjectableModel, get_assigned_rules
from tercet.inject.method import InjectionMethod
from tercet.models.injection import WeightedTriples
from tercet.rules.cost import CostModel, select_within_budget
from tercet.rules.counting import measure_rules
from tercet.rules.grounding import MAX_GROUNDINGS, index_training_facts, infer_facts
from tercet.rules.language import Rules

_GROUNDING_BUDGET = MAX_GROUNDINGS // 4  # leaves a margin for the error of the estimates


class PreInjection(InjectionMethod[InjectableModel]):
    """Infers triples once, before training. Each has the weight of the best rule that infers it."""

    inferred: WeightedTriples

    def choose_rules(self, model: InjectableModel, rules: Rules) -> Rules:
        """Also limit mined path rules to the grounding budget, by their support per grounding."""
        rules = super().choose_rules(model, rules)
        is_mined_path = rules.closed & ~np.isnan(rules.precision).any(1)
        if not is_mined_path.any():
            return rules
        paths, is_selected = rules[is_mined_path], ~is_mined_path
        costs = CostModel(index_training_facts(model.graph)).estimate_grounding_counts(paths.body)
        gains = paths.support * paths.weight
        is_selected[is_mined_path] = select_within_budget(gains, costs, _GROUNDING_BUDGET)
        return rules[is_selected]

    def prepare_training(self, model: InjectableModel, batch_size: int, seed: int) -> str:
        rules = self.choose_rules(model, get_assigned_rules(model))
        triples, weights = self._infer_triples(rules, model.graph)
        self.inferred = WeightedTriples(triples, weights * self.settings.weight)
        if len(triples):  # a rule may conclude a relation that has no training fact
            relation_count = int(triples[:, 1].max()) + 1
            model.trained_relation_count = max(model.trained_relation_count, relation_count)
        return f"{len(rules):,} rules infer {len(triples):,} triples to train on."

    def get_epoch_triples(self, model: InjectableModel) -> WeightedTriples:
        return self.inferred

    @property
    def inferred_positives(self) -> Tensor:
        return self.inferred.triples

    def mine_additional_rules(
        self, model: InjectableModel, rules: Rules, mine_rules: Callable[[Graph], Rules]
    ) -> Rules:
        """Mine `settings.mine_again` more times, with the inferred triples as training facts."""
        graph = model.graph
        for _ in range(self.settings.mine_again):
            inferred = self._infer_triples(self.choose_rules(model, rules), graph)
            augmented_graph = replace(
                graph, train=torch.cat([graph.train, inferred.triples]), train_weights=None
            )
            mined_rules = self.choose_rules(model, mine_rules(augmented_graph))
            mined_rules = measure_rules(mined_rules, index_training_facts(graph))
            rules = _deduplicate_rules(Rules.concatenate([rules, mined_rules])).sort_by_weight()
        return rules

    def _infer_triples(self, rules: Rules, graph: Graph) -> WeightedTriples:
        triples, weights = infer_facts(
            rules, graph.train, len(graph.entities), len(graph.relations), self.settings.rounds
        )
        return WeightedTriples(triples, weights)


def _deduplicate_rules(rules: Rules) -> Rules:
    """Keep the first occurrence of each rule, ignoring its weight and measures."""
    keys = np.column_stack([rules.head, rules.body, rules.answer, rules.end, rules.negated])
    _, first_indices = np.unique(keys, axis=0, return_index=True)
    return rules[first_indices]
