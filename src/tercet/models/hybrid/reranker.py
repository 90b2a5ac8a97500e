"""The network that maps features to the log-odds that a candidate is a missing answer."""

from collections.abc import Collection

import torch
from torch import Tensor, nn
from torch.nn.functional import relu

from tercet.models.hybrid.features import FEATURE_GROUPS, FEATURES
from tercet.models.hybrid.first_stage import FIRST_STAGE_COUNT
from tercet.models.hybrid.rule_features import BUCKET_COUNT, RULE_GROUPS

# The MLP's inputs are the features, followed by the sum of rule weights of each rule group.
_INPUT_GROUPS = FEATURE_GROUPS + RULE_GROUPS
_FEATURE_INPUTS, _RULE_INPUTS = slice(len(FEATURES)), slice(len(FEATURES), None)


class Reranker(nn.Module):
    """A linear score for every entity, plus an MLP residual for the top-k candidates."""

    feature_mean: Tensor  # [F]
    feature_scale: Tensor  # [F]: 1 / standard deviation; zero for a masked or unused feature
    feature_mask: Tensor  # false for each MLP input that is masked

    def __init__(self, directed_relation_count: int, width: int) -> None:
        super().__init__()
        self.directed_relation_count = directed_relation_count
        self.register_buffer("feature_mean", torch.zeros(len(FEATURES)))
        self.register_buffer("feature_scale", torch.zeros(len(FEATURES)))
        self.register_buffer("feature_mask", torch.ones(len(_INPUT_GROUPS), dtype=torch.bool))
        # The bias and then the weights of the linear score, and an offset per directed relation.
        self.linear = nn.Parameter(torch.zeros(1 + FIRST_STAGE_COUNT))
        self.relation_linear = nn.Parameter(torch.zeros(directed_relation_count, len(self.linear)))
        # The gain and the shift that each directed relation applies after `input_layer`.
        self.relation_input_bias = nn.Parameter(torch.zeros(directed_relation_count, 2, width))
        self.rule_weights = nn.Parameter(torch.zeros(BUCKET_COUNT))
        self.input_layer = nn.Linear(len(_INPUT_GROUPS), width)
        self.context_projection = nn.Linear(width, width, bias=False)
        self.hidden_layer, self.output_layer = nn.Linear(width, width), nn.Linear(width, 1)
        nn.init.zeros_(self.output_layer.weight)

    def mask_groups(self, groups: Collection[str]) -> None:
        """Make the scores independent of the features in `groups`."""
        self.feature_mask &= torch.tensor([group not in groups for group in _INPUT_GROUPS])
        self.feature_scale *= self.feature_mask[_FEATURE_INPUTS]

    def fit_standardization(self, features: Tensor) -> None:
        """Set the mean and scale of each unmasked, unused feature that varies in `features` [n, F].

        Its input weights are reduced, so that it starts with little effect.
        """
        if len(features) < 2:
            return
        std, mean = torch.std_mean(features, 0)
        is_new = (self.feature_scale == 0) & self.feature_mask[_FEATURE_INPUTS] & (std > 1e-6)
        self.feature_mean[is_new] = mean[is_new]
        self.feature_scale[is_new] = 1 / std[is_new].clamp(min=0.2)
        self.input_layer.weight.data[:, _FEATURE_INPUTS][:, is_new] *= 0.3

    def compute_linear_weights(self, directed_relations: Tensor) -> tuple[Tensor, Tensor]:
        """Return the weights [Q, F1] and the bias [Q] for features that are not standardized."""
        parameters = self.linear + self.relation_linear[directed_relations]
        weights = parameters[:, 1:] * self.feature_scale[:FIRST_STAGE_COUNT]
        return weights, parameters[:, 0] - weights @ self.feature_mean[:FIRST_STAGE_COUNT]

    def compute_linear_scores(self, directed_relations: Tensor, features: Tensor) -> Tensor:
        """Return the scores [Q, n] for the first-stage `features` [Q, n, F1]."""
        weights, bias = self.compute_linear_weights(directed_relations)
        return (features @ weights[..., None])[..., 0] + bias[:, None]

    def compute_residuals(
        self, directed_relations: Tensor, features: Tensor, rule_buckets: Tensor, is_present: Tensor
    ) -> Tensor:
        """Return the residuals [Q, K], zero for padding. `TopKCandidates` has the input shapes."""
        rule_weights = self.rule_weights.index_select(0, rule_buckets.flatten())
        rule_weights = rule_weights.view(*is_present.shape, len(RULE_GROUPS), -1)
        rule_scores = rule_weights.sum(3) * self.feature_mask[_RULE_INPUTS]
        standardized = ((features - self.feature_mean) * self.feature_scale).clamp(-8, 8)
        inputs = torch.cat([standardized, rule_scores], 2)
        gain, shift = self.relation_input_bias[directed_relations, None].unbind(2)
        hidden = relu(torch.addcmul(shift, self.input_layer(inputs), 1 + gain))
        # The context is the mean hidden state of a query's candidates.
        pooling = (is_present / is_present.sum(1, keepdim=True).clamp(min=1))[:, None]
        hidden = relu(self.hidden_layer(hidden) + self.context_projection(pooling @ hidden))
        return (self.output_layer(hidden)[..., 0] + rule_scores.sum(2)) * is_present
