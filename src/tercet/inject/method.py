"""The base class of injection methods: rule selection, and applying rules at prediction."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tercet.evaluation.task import Scorer, Task
from tercet.graph.graph import Graph
from tercet.inject.fusion import search_fusion_parameters
from tercet.inject.injectable import (
    InjectableModel,
    get_assigned_rules,
    get_logit_offset,
    has_logistic_loss,
)
from tercet.inject.post import ComponentScorer, RuleAugmentedScorer, estimate_premise_thresholds
from tercet.inject.settings import InjectSettings
from tercet.models import Model
from tercet.models.injection import Injection
from tercet.rules.language import Rules

# The budget for the expected number of new conclusions of the rules that are trained on.
_NEW_CONCLUSIONS_PER_FACT = 10
_MIN_CONCLUSION_BUDGET = 10**5


class InjectionMethod[M: InjectableModel](Injection[M]):
    """Used directly, this class is `inject=post`. Its subclasses also change training."""

    model_requirement: ClassVar[str] = "gradient-trained embeddings"  # for error messages
    settings: InjectSettings
    finished: Tensor  # []: whether `fit_fusion` has run
    fusion_parameters: Tensor  # [2]: boost and power
    # [2 R]: by directed relation, the minimum score of a prediction that is used as a premise.
    premise_thresholds: Tensor

    def __init__(self, model: M, settings: InjectSettings) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer("finished", torch.tensor(False))
        self.register_buffer("fusion_parameters", torch.zeros(2))
        # Only a logistic loss defines the score of truth value 0.5. For the other losses,
        # `fit_fusion` estimates the thresholds.
        threshold = -get_logit_offset(model) if has_logistic_loss(model) else torch.inf
        thresholds = torch.full((2 * len(model.graph.relations),), threshold)
        self.register_buffer("premise_thresholds", thresholds)

    @classmethod
    def supports_model(cls, model_class: type[Model]) -> bool:
        return model_class.supports_injection

    def find_supported_rules(self, model: M, rules: Rules) -> ndarray:
        """Return a mask of the `rules` whose form this method can train on."""
        return np.ones(len(rules), bool)

    def choose_rules(self, model: M, rules: Rules) -> Rules:
        """Return the supported rules of highest weight, within the budget of new conclusions."""
        rules = rules[(rules.weight >= self.settings.min_weight) & (rules.weight > 0)]
        rules = rules[self.find_supported_rules(model, rules)]
        rules = rules.sort_by_weight()[: self.settings.max_rules]
        conclusion_counts = rules.support / np.maximum(rules.confidence, 1e-9)
        new_conclusion_counts = np.nan_to_num(conclusion_counts - rules.support)
        budget = max(_NEW_CONCLUSIONS_PER_FACT * len(model.graph.train), _MIN_CONCLUSION_BUDGET)
        return rules[new_conclusion_counts.cumsum() <= budget]

    def mine_additional_rules(
        self, model: M, rules: Rules, mine_rules: Callable[[Graph], Rules]
    ) -> Rules:
        """Return `rules`, extended by any that the method mines from a derived graph."""
        return rules

    def filter_rules(self, model: M, rules: Rules) -> Rules:
        """Return the subset of a source's `rules` to store in the model. It is idempotent."""
        return rules if self.settings.applies_at_prediction else self.choose_rules(model, rules)

    def prepare_training(self, model: M, batch_size: int, seed: int) -> str:
        """Ground `model.rules` for training, and return a one-sentence summary for the user."""
        return f"{len(get_assigned_rules(model)):,} rules apply at prediction."

    def fit_fusion(self, model: M, create_validation_task: Callable[[], Task], metric: str) -> None:
        if self.settings.applies_at_prediction:
            thresholds = self.premise_thresholds
            if self.settings.predicted:
                thresholds.copy_(estimate_premise_thresholds(model, thresholds))
            parameters = search_fusion_parameters(
                model, thresholds, self.settings, create_validation_task, metric
            )
            self.fusion_parameters.copy_(torch.tensor(parameters))
        self.finished.fill_(True)

    def reset_fusion(self, model: M) -> None:
        self.finished.fill_(False)
        if not has_logistic_loss(model):
            self.premise_thresholds.fill_(torch.inf)

    @property
    def is_finished(self) -> bool:
        return bool(self.finished) or not self.settings.applies_at_prediction

    def get_scorer(self, model: M) -> Scorer:
        if not (self.settings.applies_at_prediction and self.finished):
            return model
        components = ComponentScorer(model, self.premise_thresholds, self.settings.predicted)
        boost, power = self.fusion_parameters.tolist()
        return RuleAugmentedScorer(components, boost, power)

    def get_components(self, model: M) -> dict[str, Scorer]:
        return {"model": model} if self.settings.applies_at_prediction else {}

    def get_protocol(self) -> dict[str, Any]:
        settings = self.settings
        protocol: dict[str, Any] = {"method": settings.name, "grounded_on": "train"}
        if settings.applies_at_prediction:
            fitted_on = "valid" if None in (settings.boost, settings.power) else None
            boost, power = self.fusion_parameters.tolist()
            protocol["at_prediction"] = {"boost": boost, "power": power, "fitted_on": fitted_on}
        return protocol
