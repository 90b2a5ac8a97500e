"""Fitting decision thresholds and the slope of Platt scaling to labelled triples."""

import numpy as np
from numpy import ndarray

_FOLD_COUNT = 5
_BISECTION_STEPS = 30


def fit_thresholds(
    scores: ndarray, labels: ndarray, relations: ndarray, relation_count: int
) -> ndarray:
    """The most accurate threshold [relation_count] of each relation, for examples [n].

    A relation that lacks positives or negatives gets the best threshold of all examples.
    """
    thresholds = np.full(relation_count, find_best_threshold(scores, labels), np.float32)
    for relation, indices in group_by_relation(relations).items():
        if 0 < labels[indices].sum() < len(indices):
            thresholds[relation] = find_best_threshold(scores[indices], labels[indices])
    return thresholds


def group_by_relation(relations: ndarray) -> dict[int, ndarray]:
    """The indices at which each relation id occurs in `relations` [n]."""
    order = relations.argsort(kind="stable")
    relation_ids, starts = np.unique(relations[order], return_index=True)
    return dict(zip(relation_ids.tolist(), np.split(order, starts[1:]), strict=True))


def find_best_threshold(scores: ndarray, labels: ndarray) -> float:
    """The threshold that maximizes the accuracy of `score >= threshold`.

    Equal scores always get the same verdict. Of several best thresholds, the median is returned.
    """
    values, value_indices = np.unique(scores, return_inverse=True)
    # Raising the threshold above a value gains its negatives and loses its positives.
    gains = np.r_[0, np.bincount(value_indices, np.where(labels, -1, 1)).cumsum()]
    best_indices = np.flatnonzero(gains == gains.max())
    index = best_indices[len(best_indices) // 2]
    if index == 0:
        return float(values[0])
    just_above = np.nextafter(values[index - 1], np.float32(np.inf))
    midpoint = values[index - 1] / 2 + values[min(index, len(values) - 1)] / 2
    return float(max(midpoint, just_above))


def fit_slope(scores: ndarray, labels: ndarray, relations: ndarray, relation_count: int) -> float:
    """The slope for which sigmoid(slope * (score - threshold)) has the lowest log loss."""
    margins = _compute_out_of_fold_margins(scores, labels, relations, relation_count)
    scale = max(np.abs(margins).mean(), 1e-12)
    # Platt's smoothed targets keep the slope finite when the labels are separable.
    targets = np.where(labels, 1 - 1 / (labels.sum() + 2), 1 / ((~labels).sum() + 2))
    low, high = 1e-3 / scale, 1e3 / scale
    for _ in range(_BISECTION_STEPS):
        slope = (low * high) ** 0.5
        gradient = (compute_sigmoid(slope * margins) - targets) @ margins
        low, high = (low, slope) if gradient > 0 else (slope, high)
    return float(slope)


def compute_sigmoid(logits: ndarray) -> ndarray:
    return (1 + np.tanh(logits / 2)) / 2  # unlike exp, tanh cannot overflow


def _compute_out_of_fold_margins(
    scores: ndarray, labels: ndarray, relations: ndarray, relation_count: int
) -> ndarray:
    """Each score minus a threshold that was fitted on the other folds.

    A threshold overfits the examples that it was fitted on, so in-sample margins would give
    overconfident probabilities.
    """
    folds = np.random.default_rng(0).permutation(len(scores)) % _FOLD_COUNT
    margins = np.zeros(len(scores))
    for fold in np.unique(folds) if len(scores) > 1 else ():
        in_fold = folds == fold
        examples = scores[~in_fold], labels[~in_fold], relations[~in_fold]
        thresholds = fit_thresholds(*examples, relation_count)
        margins[in_fold] = scores[in_fold] - thresholds[relations[in_fold]]
    return margins
