"""The losses and the optimization loop of one reranker."""

from math import ceil
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from tercet.common.progress import track_progress
from tercet.models.hybrid.examples import RankingExamples
from tercet.models.hybrid.first_stage import FIRST_STAGE_COUNT
from tercet.models.hybrid.reranker import Reranker

BATCH_SIZE, MIN_STEPS, _WARMUP_STEPS = 128, 30, 20
_MAX_GRADIENT_NORM = 3.0
_STANDARDIZATION_SAMPLE_SIZE = 2000
# Loss weights, relative to the ranking loss:
_POINTWISE_WEIGHT = 0.2  # binary cross-entropy, which calibrates a score as a log-odds
_LINEAR_WEIGHT = 0.3  # the linear score's loss, since most entities get no residual
_CLASSIFICATION_WEIGHT = 10.0  # positives against labeled negatives
_THRESHOLD_SCALE = 5  # makes the classification thresholds move faster than the scores


def standardize_features(reranker: Reranker, examples: RankingExamples) -> None:
    sample = examples[:: len(examples) // _STANDARDIZATION_SAMPLE_SIZE + 1]
    reranker.fit_standardization(sample.features[sample.is_present].float())


def score_examples(reranker: Reranker, examples: RankingExamples) -> tuple[Tensor, Tensor]:
    """Return the linear scores and the final scores, both [Q, K + N]."""
    features, sampled_features = examples.features.float(), examples.sampled_features
    first_stage_features = torch.cat([features[..., :FIRST_STAGE_COUNT], sampled_features], 1)
    linear_scores = reranker.compute_linear_scores(
        examples.directed_relations, first_stage_features
    )
    residuals = reranker.compute_residuals(
        examples.directed_relations, features, examples.rule_buckets, examples.is_present
    )
    return linear_scores, linear_scores + pad(residuals, (0, sampled_features.shape[1]))


@torch.enable_grad()
def fit_reranker(
    reranker: Reranker,
    examples: RankingExamples,
    indices: Tensor,
    epochs: float,
    learning_rate: float,
    description: str | None = None,
) -> None:
    """Train on `examples[indices]` for at least MIN_STEPS. `description` labels a progress bar."""
    reranker.requires_grad_(True)
    thresholds = torch.zeros(reranker.directed_relation_count, requires_grad=True)
    optimizer = _build_optimizer(reranker, thresholds, learning_rate)
    step_count = max(MIN_STEPS, ceil(epochs * len(indices) / BATCH_SIZE))
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / _WARMUP_STEPS, 1 - step / step_count)
    )
    for batch_indices in track_progress(_sample_batches(indices, step_count), description):
        batch = examples[batch_indices]
        batch.directed_relations.clamp_(max=reranker.directed_relation_count - 1)
        loss = _compute_batch_loss(reranker, thresholds, batch)
        optimizer.zero_grad()
        (loss / len(batch)).backward()
        torch.nn.utils.clip_grad_norm_(reranker.parameters(), _MAX_GRADIENT_NORM)
        optimizer.step()
        scheduler.step()
    reranker.requires_grad_(False).zero_grad()


def _build_optimizer(
    reranker: Reranker, thresholds: Tensor, learning_rate: float
) -> torch.optim.Optimizer:
    mlp_parameters = [weight for layer in reranker.children() for weight in layer.parameters()]
    groups: list[dict[str, Any]] = [
        {"params": [reranker.linear, thresholds], "weight_decay": 0, "lr": 3 * learning_rate},
        {"params": [reranker.relation_linear, reranker.relation_input_bias]},
        # Most rules occur in few examples; 1/20 of the learning rate limits overfitting.
        {"params": [reranker.rule_weights], "lr": learning_rate / 20},
        {"params": mlp_parameters, "weight_decay": 0.05},
    ]
    return torch.optim.AdamW(groups, learning_rate, weight_decay=1.0, fused=True)


def _sample_batches(indices: Tensor, batch_count: int) -> tuple[Tensor, ...]:
    """Return `batch_count` batches from consecutive permutations of `indices`."""
    batch_size = min(BATCH_SIZE, len(indices))
    epoch_count = ceil(batch_count * batch_size / len(indices))
    permutations = [indices[torch.randperm(len(indices))] for _ in range(epoch_count)]
    return torch.cat(permutations).split(batch_size)[:batch_count]


def _compute_batch_loss(reranker: Reranker, thresholds: Tensor, batch: RankingExamples) -> Tensor:
    linear_scores, scores = score_examples(reranker, batch)
    loss = _compute_ranking_loss(scores, batch)
    loss = loss + _LINEAR_WEIGHT * _compute_ranking_loss(linear_scores, batch)
    if batch.labeled_negative_weights.any():
        margins = scores - _THRESHOLD_SCALE * thresholds[batch.directed_relations, None]
        loss = loss + _CLASSIFICATION_WEIGHT * _compute_classification_loss(margins, batch)
    return loss


def _compute_ranking_loss(scores: Tensor, batch: RankingExamples) -> Tensor:
    """The softmax cross-entropy of each positive against all negatives, plus a pointwise loss."""
    positives, negatives = batch.positive_weights, batch.negative_weights
    log_partitions = (scores + (negatives + 1e-20).log()).logsumexp(1, keepdim=True)
    pointwise_losses = softplus(-scores) * positives + softplus(scores) * negatives
    softmax_losses = softplus(log_partitions - scores) * positives
    return softmax_losses.sum() + _POINTWISE_WEIGHT * pointwise_losses.sum()


def _compute_classification_loss(margins: Tensor, batch: RankingExamples) -> Tensor:
    """The binary cross-entropy of `margins`, over the queries that have a labeled negative."""
    negatives = batch.labeled_negative_weights
    has_negatives = negatives.sum(1, keepdim=True) > 0
    positive_losses = softplus(-margins) * batch.positive_weights * has_negatives
    return (positive_losses + softplus(margins) * negatives).sum()
