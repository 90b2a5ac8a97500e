"""`inject=algebraic`: a ground rule's distance is a formula over the residuals D of its atoms.

inference      r1(h, t) => r2(h, t)               |(h C) * D1 - D2|
transitivity   r1(x, y) & r2(y, z) => r3(x, z)    |D1 * D2 - D3|, and likewise for any other path
inversion      r1(h, t) => r2(t, h)               |(D1 - D2) * (D2 - D1)|

C is a learned matrix for the concept of r1. Shapes are as in `tercet.inject.sampling`.
"""

from dataclasses import replace
from functools import reduce

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tercet.graph.graph import Side
from tercet.inject.injectable import get_assigned_rules
from tercet.inject.method import InjectionMethod
from tercet.inject.sampling import GroundRuleBatch, GroundRuleSampler, RuleGroup
from tercet.inject.settings import InjectSettings
from tercet.kernels.losses import compute_contrastive_loss
from tercet.kernels.pairs import SQRT_EPSILON
from tercet.models import EmbeddingModel, Model, transform
from tercet.models.embedding.distance import DistanceModel
from tercet.rules.language import Rules
from tercet.training.batches import Batch
from tercet.training.tables import Table

# Rule types, as indices into `type_weights`. A transitivity rule's label is its body length.
_INFERENCE, _INVERSION, _TRANSITIVITY = range(3)


class AlgebraicInjection(InjectionMethod[DistanceModel]):
    """The rule-enhanced training of Wang et al. (2019), for models that set `has_residual`."""

    model_requirement = "a residual vector"
    concept_ids: Tensor  # [R]: each relation's row in `concepts`

    def __init__(self, model: DistanceModel, settings: InjectSettings) -> None:
        super().__init__(model, settings)
        concept_names = [get_concept_name(relation) for relation in model.graph.relations]
        ids_by_name = {name: index for index, name in enumerate(dict.fromkeys(concept_names))}
        concept_ids = torch.tensor([ids_by_name[name] for name in concept_names])
        self.register_buffer("concept_ids", concept_ids, persistent=False)
        shape = model.width, _measure_residual_width(model)
        self.concepts = Table(len(ids_by_name), shape, std=0, diagonal=1.0)

    @classmethod
    def supports_model(cls, model_class: type[Model]) -> bool:
        return model_class.has_residual

    def find_supported_rules(self, model: DistanceModel, rules: Rules) -> ndarray:
        return rules.closed & ~rules.negated & (self._get_type_weights(rules) > 0)

    def _get_type_weights(self, rules: Rules) -> ndarray:
        rule_types = np.minimum(_label_rules(rules), _TRANSITIVITY)
        return np.array(self.settings.type_weights, np.float32)[rule_types]

    def prepare_training(self, model: DistanceModel, batch_size: int, seed: int) -> str:
        rules = self.choose_rules(model, get_assigned_rules(model))
        rules = replace(rules, weight=rules.weight * self._get_type_weights(rules))
        labels = _label_rules(rules)
        self.sampler = sampler = GroundRuleSampler(
            rules,
            labels,
            model.graph,
            self.settings,
            # Relation matrices and concept matrices are read once per block.
            one_rule_per_block=model.by_relation or _INFERENCE in labels,
            batch_size=batch_size,
            seed=seed,
        )
        return f"{len(rules):,} rules give {sampler.grounding_count:,} ground rules to train on."

    def compute_loss(self, model: DistanceModel, batch: Batch) -> Tensor | None:
        if not self.sampler.grounding_count:
            return None
        rule_batch = self.sampler.sample_batch()
        entity_count = model.graph.count_entities_up_to_split("train")
        replacement_ids = torch.randint_like(rule_batch.conclusions[..., :1], entity_count)
        return self.compute_rule_loss(model, rule_batch, replacement_ids, batch.side)

    def compute_rule_loss(
        self, model: DistanceModel, rule_batch: GroundRuleBatch, replacement_ids: Tensor, side: Side
    ) -> Tensor:
        """Return the loss of each ground rule in `rule_batch` against one corruption of it.

        The corruption replaces the conclusion's entity on `side` by `replacement_ids` [G, S, 1],
        in every atom of the ground rule.
        """
        groups = self.sampler.groups
        atoms = self._append_corruptions(rule_batch, replacement_ids, side)
        block_counts = [group.blocks_per_batch for group in groups]
        block_counts += [group.blocks_per_batch * group.body_length for group in groups]
        residuals = model.compute_residuals(atoms, side).split(block_counts)
        head_residuals, body_residuals = residuals[: len(groups)], residuals[len(groups) :]
        premises = atoms.split(block_counts)[len(groups) :]
        distances = [
            self._compute_distances(model, *group_inputs)
            for group_inputs in zip(groups, head_residuals, body_residuals, premises, strict=True)
        ]
        positive_scores, negative_scores = (-torch.cat(distances).float()).chunk(2, dim=1)
        return compute_contrastive_loss(
            positive_scores.reshape(-1),
            negative_scores.reshape(-1, 1).clone(),
            rule_batch.weights,
            model.loss.get_parameters(model.logit_offset),
        )

    def _append_corruptions(
        self, rule_batch: GroundRuleBatch, replacement_ids: Tensor, side: Side
    ) -> Tensor:
        """Return the conclusions and premises [G + A, 2 S, 3]; the last S columns are corrupted."""
        atoms = torch.cat([rule_batch.conclusions, rule_batch.premises])
        answer_ids = rule_batch.conclusions[..., side.answer_column, None]
        old_ids, new_ids = (
            torch.cat([ids, ids[self.sampler.premise_block_indices]])
            for ids in (answer_ids, replacement_ids)
        )
        corruptions = atoms.clone()
        corruptions[..., ::2] = torch.where(atoms[..., ::2] == old_ids, new_ids, atoms[..., ::2])
        return torch.cat([atoms, corruptions], dim=1)

    def _compute_distances(
        self,
        model: DistanceModel,
        group: RuleGroup,
        head_residuals: Tensor,
        body_residuals: Tensor,
        premises: Tensor,
    ) -> Tensor:
        """Return the distances [blocks, 2 S] of one `group`, by the formula of its rule type."""
        if group.label == _INVERSION:
            difference = (body_residuals - head_residuals).square()
        elif group.label == _INFERENCE:
            h = model.normalize_inputs(model.entities(premises[..., 0]))
            concept_matrices = self.concepts(self.concept_ids[premises[:, :1, 1]])
            difference = transform(h, concept_matrices) * body_residuals - head_residuals
        else:
            factors = body_residuals.unflatten(0, (-1, group.body_length)).unbind(1)
            difference = reduce(torch.mul, factors) - head_residuals
        if model.options.norm == 2:
            return (difference.square().sum(-1) + SQRT_EPSILON).sqrt()
        is_non_negative = group.label == _INVERSION
        return (difference if is_non_negative else difference.abs()).sum(-1)


def get_concept_name(relation: str) -> str:
    """Return /domain/type for a Freebase name /domain/type/property, and else `relation`."""
    levels = relation.split("/")
    return "/".join(levels[:3]) if len(levels) > 3 and not levels[0] else relation


def _label_rules(rules: Rules) -> ndarray:
    """Return `_INFERENCE` or `_INVERSION` for each single-atom rule, and else the body length."""
    is_inverse = rules.body[:, 0] & 1
    return np.where(rules.lengths == 1, is_inverse, rules.lengths)


@torch.no_grad()
def _measure_residual_width(model: EmbeddingModel) -> int:
    return model.compute_residuals(model.graph.train[None, :1], Side.TAIL).shape[2]
