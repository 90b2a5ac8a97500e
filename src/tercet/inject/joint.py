"""`inject=joint`: train on ground rules together with the facts, using the product t-norm.

With [A] the truth value of A: [not A] = 1 - [A] and [A and B] = [A] [B], and therefore
[A => B] = 1 - [A] (1 - [B]). A ground rule's truth value is converted back to a score, so that the
model's loss function compares it with its corruptions.

Shapes are as in `tercet.inject.sampling`, with B = G * S ground rules and N negatives for each.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus

from tercet.graph.graph import Side
from tercet.inject.injectable import (
    InjectableModel,
    get_assigned_rules,
    get_logit_offset,
    has_logistic_loss,
)
from tercet.inject.method import InjectionMethod
from tercet.inject.sampling import GroundRuleBatch, GroundRuleSampler
from tercet.kernels.keys import MASKED_SCORE
from tercet.kernels.losses import compute_contrastive_loss
from tercet.training.batches import Batch

_MAX_NEGATIVES = 1024
_EPSILON = 1e-12


class _Negatives(NamedTuple):
    scores: Tensor  # [B, N]
    mask_invalid: Callable[[Tensor], Tensor]  # masks, in scores [B, N], those not to be contrasted


class _AtomScores(NamedTuple):
    premises: Tensor  # [A, S]
    conclusions: Tensor  # [B]
    negatives: _Negatives | None  # the corrupted conclusions


class _TruthScale(NamedTuple):
    """A truth value is 1 + score / span if `span` is set, and else sigmoid(score - midpoint)."""

    span: float | None
    midpoint: Tensor | float

    def compute_log_truth(self, scores: Tensor, max_truth: float | None = None) -> Tensor:
        if self.span:
            return (1 + scores / self.span).clamp(_EPSILON, max_truth).log()
        return logsigmoid(scores - self.midpoint)

    def negate_scores(self, scores: Tensor) -> Tensor:
        """Return the scores whose truth values are 1 minus those of `scores`."""
        return (-self.span if self.span else 2 * self.midpoint) - scores

    def build_implication(self, log_body_truth: Tensor) -> Callable[[Tensor], Tensor]:
        """Return the map from conclusions' scores [B, N] to the scores of `body => conclusion`.

        `log_body_truth` [B, 1] is log [body].
        """
        if self.span:
            body_truth = log_body_truth.exp()
            return lambda scores: body_truth * scores
        # The odds of the implication are (the conclusion's odds + 1 - [body]) / [body].
        offset = (-log_body_truth.clamp_max(-_EPSILON).expm1()).log() + self.midpoint
        min_score = offset - log_body_truth
        return lambda scores: softplus(scores - offset) + min_score


class JointInjection(InjectionMethod[InjectableModel]):
    """Adds the loss of a batch of ground rules to every training step."""

    body_matrix: Tensor  # [G, A]: 1 where a premise block belongs to a block's body, else 0

    def prepare_training(self, model: InjectableModel, batch_size: int, seed: int) -> str:
        rules = self.choose_rules(model, get_assigned_rules(model))
        self.sampler = sampler = GroundRuleSampler(
            rules,
            rules.lengths,
            model.graph,
            self.settings,
            one_rule_per_block=model.by_relation,
            batch_size=batch_size,
            seed=seed,
        )
        self.has_negated_rules = bool(rules.negated.any())
        if sampler.grounding_count:
            block_indices = torch.arange(sampler.blocks_per_batch)[:, None]
            body_matrix = (sampler.premise_block_indices == block_indices).float()
            self.register_buffer("body_matrix", body_matrix, persistent=False)
        return f"{len(rules):,} rules give {sampler.grounding_count:,} ground rules to train on."

    def compute_loss(self, model: InjectableModel, batch: Batch) -> Tensor | None:
        if not self.sampler.grounding_count:
            return None
        return self.compute_rule_loss(model, self.sampler.sample_batch(), batch)

    def compute_rule_loss(
        self, model: InjectableModel, rule_batch: GroundRuleBatch, batch: Batch
    ) -> Tensor:
        """Return the loss of `rule_batch`, with the side and negative count of the facts' `batch`.

        With `corrupt=none`, the loss of a ground rule is -log of its truth value.
        """
        premise_scores, conclusion_scores, negatives = self._score_atoms(model, rule_batch, batch)
        scale = _build_truth_scale(model, negatives)
        log_premise_truth = scale.compute_log_truth(premise_scores, max_truth=1)
        with torch.autocast(log_premise_truth.device.type, enabled=False):
            log_body_truth = (self.body_matrix @ log_premise_truth).view(-1, 1)
        if self.has_negated_rules:
            negated_scores = scale.negate_scores(conclusion_scores)
            conclusion_scores = negated_scores.where(rule_batch.is_negated, conclusion_scores)
        score_implications = scale.build_implication(log_body_truth)
        rule_scores = score_implications(conclusion_scores[:, None]).view(-1)
        if negatives is None:
            return -(scale.compute_log_truth(rule_scores) * rule_batch.weights).sum()
        negative_scores = negatives.mask_invalid(score_implications(negatives.scores))
        parameters = model.loss.get_parameters(model.logit_offset)
        return compute_contrastive_loss(
            rule_scores, negative_scores, rule_batch.weights, parameters
        )

    def _score_atoms(
        self, model: InjectableModel, rule_batch: GroundRuleBatch, batch: Batch
    ) -> _AtomScores:
        if self.settings.corrupt == "entity":
            return _score_with_entity_corruption(model, rule_batch, batch)
        if self.settings.corrupt == "relation":
            return self._score_with_relation_corruption(model, rule_batch, batch.side)
        atoms = [rule_batch.premises, rule_batch.conclusions]
        premise_scores, conclusion_scores = _score_in_one_pass(model, atoms, batch.side)
        return _AtomScores(premise_scores, conclusion_scores.view(-1), None)

    def _score_with_relation_corruption(
        self, model: InjectableModel, rule_batch: GroundRuleBatch, side: Side
    ) -> _AtomScores:
        """Corrupt each block by one random relation. It is masked if it occurs in the rule."""
        premises, conclusions = rule_batch.premises, rule_batch.conclusions
        relations = torch.randint(
            model.trained_relation_count, (len(conclusions), 1), device=premises.device
        )
        corruptions = conclusions.clone()
        corruptions[..., 1] = relations
        premise_scores, conclusion_scores, corruption_scores = _score_in_one_pass(
            model, [premises, conclusions, corruptions], side
        )
        matches_premise = premises[..., 1] == relations[self.sampler.premise_block_indices]
        is_in_body = self.body_matrix @ matches_premise.float() > 0
        is_in_rule = (is_in_body | (conclusions[..., 1] == relations)).view(-1, 1)
        negatives = _Negatives(
            corruption_scores.view(-1, 1),
            lambda scores: scores.masked_fill(is_in_rule, MASKED_SCORE),
        )
        return _AtomScores(premise_scores, conclusion_scores.view(-1), negatives)


def _score_with_entity_corruption(
    model: InjectableModel, rule_batch: GroundRuleBatch, batch: Batch
) -> _AtomScores:
    premises, conclusions = rule_batch.premises, rule_batch.conclusions
    block_count, block_size, _ = conclusions.shape
    memory_limit = model.get_max_negative_count(block_count, block_size)
    negative_count = min(batch.negatives.shape[1], _MAX_NEGATIVES, memory_limit)
    # There are no premises if every rule has an empty body.
    premise_scores = model.score_atoms(premises, batch.side) if len(premises) else premises[..., 0]
    conclusion_scores, negative_scores, mask_facts = model.score_negatives(
        conclusions, batch, negative_count
    )
    negatives = _Negatives(negative_scores, mask_facts)
    return _AtomScores(premise_scores.float(), conclusion_scores, negatives)


def _score_in_one_pass(
    model: InjectableModel, atom_tensors: list[Tensor], side: Side
) -> tuple[Tensor, ...]:
    """Return the scores [n, S] of each of `atom_tensors` [n, S, 3]."""
    scores = model.score_atoms(torch.cat(atom_tensors), side)
    return scores.split([len(atoms) for atoms in atom_tensors])


def _build_truth_scale(model: InjectableModel, negatives: _Negatives | None) -> _TruthScale:
    if negatives is None or model.truth_span or has_logistic_loss(model):
        return _TruthScale(model.truth_span, -get_logit_offset(model))
    # A ranking loss is invariant to a shift of all scores, so it defines no midpoint. The mean
    # corrupted atom is assigned the truth value 0.5.
    return _TruthScale(None, negatives.scores.detach().mean())
