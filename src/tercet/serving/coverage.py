"""Which entities and relations a model has learned, as opposed to randomly initialized."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from tercet.graph.graph import Side
from tercet.inject import InjectionMethod
from tercet.models import EmbeddingModel, Model
from tercet.models.symbolic.rule_only import RuleOnly
from tercet.rules.language import Rules

# The `inject` methods that train the vector of a relation that occurs only in rule heads.
_TRAINING_METHODS = ("pre", "joint", "algebraic")


class Coverage:
    """The entities and relations about which `model` may answer.

    `trained_model` is the model of the checkpoint, and `config` that of its run. `model` is the
    same object, unless it answers from another graph.
    """

    def __init__(self, model: Model, trained_model: Model, config: Mapping[str, Any]) -> None:
        self._model = model
        self.entity_mask = (  # [E]
            _find_learned_entities(model, config)
            if model is trained_model
            else torch.ones(len(model.graph.entities), dtype=torch.bool)
        )
        learned_mask = _find_learned_relations(trained_model)
        # [R]: relations with untrained weights. Only the triples that a rule concludes are covered.
        self.rule_only_mask = ~learned_mask
        if self.rule_only_mask.any():
            self.rule_only_mask &= _find_head_relations(model.rules, len(learned_mask))
        self.relation_mask = learned_mask | self.rule_only_mask  # [R]
        self.is_complete = bool(self.entity_mask.all() and learned_mask.all())
        self._unlearned_entity_ids = (~self.entity_mask).nonzero()[:, 0]

    def find_unconcluded(self, triples: Tensor) -> Tensor:
        """Mask [n] of the `triples` [n, 3] that need a rule, and that none concludes."""
        is_unconcluded = self.rule_only_mask[triples[:, 1]]
        if len(indices := is_unconcluded.nonzero()[:, 0]):
            is_unconcluded[indices] = self._rule_scorer.score_triples(triples[indices]) <= 0
        return is_unconcluded

    def mask_scores(self, scores: Tensor, anchors: Tensor, relations: Tensor, side: Side) -> None:
        """Set `scores` [Q, E] to -inf for the uncovered answers to the queries [Q] on `side`."""
        if self.is_complete:
            return
        scores.index_fill_(1, self._unlearned_entity_ids, -torch.inf)
        if len(rows := self.rule_only_mask[relations].nonzero()[:, 0]):
            evidence = self._rule_scorer.ranker()(anchors[rows], relations[rows], side)
            scores[rows] = scores[rows].masked_fill(evidence <= 0, -torch.inf)

    @cached_property
    def _rule_scorer(self) -> RuleOnly:
        return RuleOnly.from_model(self._model)


def _find_learned_entities(model: Model, config: Mapping[str, Any]) -> Tensor:
    """Mask [E] of the entities with a training fact or another source of information."""
    entity_count, core = len(model.graph.entities), model.core
    if not model.trainable:  # counts and rules have no random weights
        return torch.ones(entity_count, dtype=torch.bool)
    is_learned = torch.arange(entity_count) < model.graph.count_entities_up_to_split("train")
    if is_learned.all() or not isinstance(core, EmbeddingModel):
        return is_learned
    entity_table, word_table = core.entities.table, core.entities.words
    settings = config.get("entities") or {}
    if entity_table and settings.get("encoder"):
        return torch.ones_like(is_learned)
    pretrained_word_ids = model.extras.get("pretrained_word_ids")
    if word_table and settings.get("vectors") and pretrained_word_ids is None:
        return torch.ones_like(is_learned)  # any word may be pretrained
    if word_table:
        is_learned = core.entities.find_entities_with_learned_words(is_learned, pretrained_word_ids)
    if entity_table and "search" in model.extras:
        # In a click log, a row with neither a training result nor a given vector is zero.
        is_learned |= entity_table.weight.any(dim=1)
    if (rules := _get_training_rules(model)) is not None:
        is_learned[torch.from_numpy(rules.answer[rules.answer >= 0]).long()] = True
    return is_learned


def _find_learned_relations(model: Model) -> Tensor:
    """Mask [R] of the relations whose scores do not depend on untrained weights."""
    is_learned = model.known_relation_mask.clone()
    if is_learned.all():
        return is_learned
    rules = _get_training_rules(model) if model.trainable else model.rules
    if rules is None:
        return is_learned
    # A rule infers nothing until each relation of its body has facts, given or inferred.
    while True:
        is_applicable = ((rules.body < 0) | is_learned.numpy()[rules.body >> 1]).all(axis=1)
        is_inferred = _find_head_relations(rules[is_applicable], len(is_learned))
        if not (is_inferred & ~is_learned).any():
            return is_learned
        is_learned |= is_inferred


def _get_training_rules(model: Model) -> Rules | None:
    """The rules whose conclusions contributed to the training loss."""
    method = model.injection
    if model.rules is None or not isinstance(method, InjectionMethod):
        return None
    return (
        method.choose_rules(model, model.rules)
        if method.settings.name in _TRAINING_METHODS
        else None
    )


def _find_head_relations(rules: Rules | None, relation_count: int) -> Tensor:
    """Mask [R] of the relations that at least one of `rules` concludes."""
    is_head = torch.zeros(relation_count, dtype=torch.bool)
    if rules is not None:
        is_head[torch.from_numpy(rules.head[~rules.negated] >> 1).long()] = True
    return is_head
