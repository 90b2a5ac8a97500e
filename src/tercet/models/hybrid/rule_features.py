"""Reranker features from the rules that predict a candidate."""

import numpy as np
from numpy import float32, ndarray, uint64

from tercet.models.hybrid.arrays import compute_log, compute_logit
from tercet.rules.adjacency import AdjacencyIndex
from tercet.rules.aggregation import Aggregator
from tercet.rules.engine import (
    FIXED_POINT_SCALE,
    NEGATED_RULE_COLUMN,
    SUM_COLUMN,
    RuleEngine,
    RuleMatches,
)
from tercet.rules.language import Rules

# Closed rules, and rules with constants. Each group has a separate engine, because the second
# would otherwise displace the first from the top rules of a candidate.
RULE_GROUPS = "paths", "constants"
# The reranker learns one weight per hash bucket of rules, and sums the weights of a candidate's
# top rules in each group. Bucket 0 is padding.
BUCKET_COUNT, WEIGHTED_RULE_COUNT = 2**17, 6
# The features that are a rule's strength, with their columns in `RuleMatches.cells`.
_STRENGTH_COLUMNS = {f"strength_{rank}": rank for rank in (0, 1, 2, 4, 8, 13)}
_STRENGTH_COLUMNS["negated_strength"] = NEGATED_RULE_COLUMN
_TOP_RULE_STATISTICS = (
    "log_support",
    "confidence",
    "tail_precision",
    "head_precision",
    "length",
    "ends_in_constant",
)
RULE_FEATURES = tuple(
    f"{group}_{name}"
    for group in RULE_GROUPS
    for name in (*_STRENGTH_COLUMNS, "noisy_or", *_TOP_RULE_STATISTICS)
)


class RuleFeatures:
    """Applies the `rules` of one of RULE_GROUPS. The tables have a row per directed rule."""

    def __init__(self, group: str, rules: Rules, edges: AdjacencyIndex) -> None:
        self.group, self.engine = group, RuleEngine(rules, edges, totals=True)
        self._aggregator = Aggregator(self.engine, "decayed", 0.7, 0.5)
        # The engine's last directed rule is padding.
        directed_rules = rules[self.engine.rule_indices[:-1]]
        self._strength_logits = compute_logit(self.engine.strengths)
        self._statistics = np.pad(_compute_statistics(directed_rules), ((0, 1), (0, 0)))
        self._buckets = np.pad(_hash_rules(directed_rules), (0, 1))

    def compute_scores(self, matches: RuleMatches) -> ndarray:
        """Return the aggregated rule scores [Q, E], clipped at zero."""
        scores = self._aggregator(matches)
        return np.maximum(scores, 0, out=scores)

    def compute_features(
        self, matches: RuleMatches, entities: ndarray
    ) -> tuple[dict[str, ndarray], ndarray]:
        """Return the features of `entities` [Q, K], and buckets [Q, K, WEIGHTED_RULE_COUNT]."""
        query_indices = np.arange(len(entities)).repeat(entities.shape[1])
        cells = matches.get_cells(query_indices, entities.ravel()).reshape(*entities.shape, -1)
        features = {
            name: self._strength_logits[cells[..., column]]
            for name, column in _STRENGTH_COLUMNS.items()
        }
        features["noisy_or"] = compute_log(cells[..., SUM_COLUMN] / FIXED_POINT_SCALE)
        top_rule_statistics = np.moveaxis(self._statistics[cells[..., 0]], -1, 0)
        features.update(zip(_TOP_RULE_STATISTICS, top_rule_statistics, strict=True))
        # Head and tail queries use separate buckets. Shared weights would leak a validation fact
        # from one of its queries to the other.
        bucket_offset = matches.directed_relation % 2 * BUCKET_COUNT // 2
        buckets = self._buckets[cells[..., :WEIGHTED_RULE_COUNT]] + bucket_offset
        return {f"{self.group}_{name}": values for name, values in features.items()}, buckets


def _compute_statistics(rules: Rules) -> ndarray:
    """Return a column for each of _TOP_RULE_STATISTICS, with zero for an unmeasured value."""
    tail_precision, head_precision = compute_logit(rules.precision).T
    statistics = {
        "log_support": np.log1p(rules.support),
        "confidence": compute_logit(rules.confidence),
        "tail_precision": tail_precision,
        "head_precision": head_precision,
        "length": rules.lengths,
        "ends_in_constant": rules.end >= 0,
    }
    columns = [statistics[name] for name in _TOP_RULE_STATISTICS]
    return np.nan_to_num(np.stack(columns, 1, dtype=float32))


def _hash_rules(rules: Rules) -> ndarray:
    """Return each rule's bucket, from 1 to BUCKET_COUNT / 2 - 1.

    The hash covers only a rule's relations and form, so a learned weight transfers to rules that
    are mined from other facts.
    """
    hashes = 2 * rules.head.astype(uint64) + (rules.end >= 0)
    for relations in rules.body.T.astype(uint64) + uint64(1):  # padding wraps around to zero
        hashes = np.where(relations > 0, hashes * uint64(0x9E3779B97F4A7C15) + relations, hashes)
    hashes = (hashes + rules.closed) * uint64(0xD1342543DE82EF95) >> uint64(40)
    return (hashes % (BUCKET_COUNT // 2 - 1) + 1).astype(np.int32)
