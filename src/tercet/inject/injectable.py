"""The models that support rule injection, and accessors for their rules and score scale."""

from tercet.models import EmbeddingModel
from tercet.models.embedding.pair_mf import PairMF
from tercet.rules.language import Rules

type InjectableModel = EmbeddingModel | PairMF


def has_logistic_loss(model: InjectableModel) -> bool:
    return model.loss.name in ("logistic", "self_adversarial")


def get_logit_offset(model: InjectableModel) -> float:
    """Return the constant that is added to a score to obtain a logit."""
    margin = model.loss.margin if has_logistic_loss(model) else None
    return float(model.logit_offset if margin is None else margin)


def get_assigned_rules(model: InjectableModel) -> Rules:
    assert model.rules is not None, "model.rules must be set before its injection method is used"
    return model.rules
