"""Extracting rules from a trained model: those that it stores, or those in its embeddings."""

from functools import partial

import torch
from torch import Tensor

from tercet.common.errors import TercetError
from tercet.graph.graph import Side
from tercet.kernels.pairs import L1
from tercet.models.base import Model
from tercet.models.embedding.formula import FormulaModel
from tercet.rules.embedded import ReadoutSettings, extract_composition_rules, rank_rules_by_truth
from tercet.rules.grounding import index_training_facts
from tercet.rules.language import Rules


def extract_rules(model: Model, settings: ReadoutSettings) -> Rules:
    """Rules sorted by weight, and measured on the model's training facts."""
    require_extractable_rules(model, settings)
    if _should_export_stored_rules(model, settings):
        return model.export_rules()
    if settings.method == "truth":
        return rank_rules_by_truth(partial(_compute_truth_values, model), model.graph, settings)
    assert isinstance(model, FormulaModel)
    return extract_composition_rules(
        partial(compose_paths, model), index_training_facts(model.graph), settings
    )


def require_extractable_rules(model: Model, settings: ReadoutSettings) -> None:
    """Raise TercetError if `extract_rules` does not support `model`, which may be untrained."""
    is_compositional = isinstance(model, FormulaModel) and _is_compositional(model)
    if not (
        _should_export_stored_rules(model, settings)
        or settings.method == "truth"
        or is_compositional
    ):
        raise TercetError(
            f"The model {model.name} holds no rules, and its relations do not compose as those of "
            "distmult, bilinear or transe do. With rules.method=truth any model ranks candidate "
            "rules, and `tercet mine` finds rules with no model."
        )


def _should_export_stored_rules(model: Model, settings: ReadoutSettings) -> bool:
    stores_rules = model.rules is not None or type(model).export_rules is not Model.export_rules
    return settings.method == "auto" and stores_rules


def _is_compositional(model: FormulaModel) -> bool:
    """Whether a relation maps an entity's embedding into the embedding space of its answers."""
    compares_directly = not model.projects and type(model).meet is FormulaModel.meet
    return compares_directly and not model.adds_constant and len(model.per_relation) > 0


@torch.no_grad()
def compose_paths(model: FormulaModel, paths: Tensor) -> Tensor:
    """[n, size]: the flattened result of applying each path [n, length] to a fixed input.

    With a vector of ones as the input, that is the sum or product of the path's relation vectors.
    With the identity matrix, it is the product of their matrices.
    """
    has_matrices = model.by_relation or len(model.shared) > 0
    inputs = torch.eye(model.width) if has_matrices else torch.ones(1, model.width)
    embeddings = inputs.to(model.device).repeat(len(paths), 1, 1)
    for directed_relations in paths.to(model.device).T:
        for side in Side:
            if (is_side := directed_relations % 2 == side).any():
                weights = model.read_weights(directed_relations[is_side, None] // 2, side)
                (embeddings[is_side],) = model.make_query(embeddings[is_side], *weights)
    return embeddings.flatten(1).cpu()


def _compute_truth_values(model: Model, triples: Tensor) -> Tensor:
    """KALE's truth value for bounded vectors under the L1 norm, else the calibrated probability."""
    triples = triples.to(model.device)
    if (
        isinstance(model, FormulaModel)
        and model.measure == L1
        and model.options.constraint != "none"
    ):
        return (1 + model.score_triples(triples) / (3 * model.width**0.5)).clamp(min=0).cpu()
    return model.compute_probabilities(model.scorer.score_triples(triples), triples[:, 1]).cpu()
