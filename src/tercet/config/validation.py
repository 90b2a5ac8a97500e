"""Refuses combinations of settings that cannot work."""

import importlib.util
from pathlib import Path

from tercet.common.errors import TercetError
from tercet.config.components import check_components
from tercet.config.settings import EntitySettings, RunSettings
from tercet.graph.graph import Graph
from tercet.inject import require_compatible_model
from tercet.models import EmbeddingModel


def validate_settings(settings: RunSettings) -> RunSettings:
    """Return `settings`, or raise a TercetError that names the conflicting options."""
    settings.model_class.Options.parse(settings.model_options, "model.")
    check_inductive_test(settings)
    check_click_log(settings)
    _check_rules(settings)
    _check_model_capabilities(settings)
    _check_entities(settings.entities)
    _check_corrupted_side(settings)
    for option, path in (("entities.vectors", settings.entities.vectors), ("init", settings.init)):
        if path and not settings.resume and not Path(path).expanduser().is_file():
            raise TercetError(f"{option}={path}: there is no such file.")
    check_components(settings)
    settings.trainer.device_type  # noqa: B018  (raises if the GPUs are missing)
    return settings


def check_graph(graph: Graph, settings: RunSettings) -> list[str]:
    """Refuse a loaded `graph` that the run cannot use, and return notes on what it will ignore."""
    model_class, notes = settings.model_class, []
    if not len(graph.valid):
        if settings.core_class is not model_class or settings.inject.applies_at_prediction:
            raise TercetError(
                f"model={model_class.name} with inject={settings.inject.name} fits how rules are "
                "combined on validation facts. Set data.held_out above 0."
            )
        epoch_note = f" It trains all {settings.trainer.max_epochs} epochs." * model_class.trainable
        notes.append(f"Without validation facts, the model gets no probabilities.{epoch_note}")
    if graph.train_weights is not None and not model_class.trainable:
        notes.append(f"model={model_class.name} counts facts, and ignores their weights.")
    return notes


def _check_model_capabilities(settings: RunSettings) -> None:
    model_class = settings.model_class
    uses_entity_vectors = settings.entities.name != "free" or settings.init or settings.pretrain
    if uses_entity_vectors and not issubclass(settings.core_class, EmbeddingModel):
        cause = "has no entity vectors" if model_class.trainable else "learns no weights"
        raise TercetError(
            f"model={model_class.name} {cause}, so it takes entities=free and no init or "
            "pretrain. Use an embedding model, such as model=distmult, for those."
        )
    for group, choice in model_class.required_choices.items():
        if getattr(settings, group).name != choice or group in settings.components:
            raise TercetError(f"model={model_class.name} trains only with {group}={choice}.")


def _check_entities(entities: EntitySettings) -> None:
    if not (entities.own if entities.encoder else entities.own or entities.words):
        raise TercetError("Set entities.own=true: nothing else would hold the entity vectors.")
    if entities.vectors and not entities.words:
        raise TercetError(
            "entities.vectors initializes word vectors, so it needs entities.words=true."
        )
    if entities.encoder and not importlib.util.find_spec("sentence_transformers"):
        raise TercetError(
            "entities=text needs the `text` extra: run `pip install '.[text]'` in the Tercet "
            "checkout, or use entities=words or entities=free."
        )


def _check_corrupted_side(settings: RunSettings) -> None:
    negatives = settings.negatives
    if negatives.name == "bernoulli" and negatives.side != "either":
        raise TercetError("negatives=bernoulli chooses the side itself: use negatives.side=either.")
    ranks_heads = "link" in settings.tasks if settings.tasks else settings.data.kind == "triples"
    if settings.model.get("reciprocal") and negatives.side == "tail" and ranks_heads:
        raise TercetError(
            "With negatives.side=tail, reciprocal relations would never be trained. "
            "Set model.reciprocal=false, or negatives.side=either or both."
        )


def _check_rules(settings: RunSettings) -> None:
    model_class, has_rules = settings.model_class, settings.rules.name != "none"
    if model_class.needs_rules and not has_rules:
        raise TercetError(
            f"model={model_class.name} needs rules=mined, dataset, file or checkpoint."
        )
    if settings.inject.name != "none":
        _check_injection(settings)
    elif has_rules and not model_class.needs_rules:
        hint = " Say how they reach it: inject=pre, post or joint, for example."
        raise TercetError(
            f"model={model_class.name} would not use rules={settings.rules.name}."
            + hint * model_class.supports_injection
        )
    settings.rules.check_sources(settings.data)


def _check_injection(settings: RunSettings) -> None:
    inject = settings.inject
    require_compatible_model(settings.model_class, inject.name)
    if settings.rules.name == "none":
        raise TercetError(f"inject={inject.name} needs rules=mined, dataset, file or checkpoint.")
    if settings.data.kind != "triples":
        raise TercetError("Rules cannot reach a click log's new queries: use inject=none.")
    if inject.mine_again and settings.rules.name not in ("mined", "typed", "axioms"):
        raise TercetError("inject.mine_again needs rules=mined, typed or axioms.")
    if inject.name in ("joint", "algebraic") and "loss" in settings.components:
        raise TercetError(f"inject={inject.name} needs a built-in loss, without loss._target_.")


def check_inductive_test(settings: RunSettings) -> None:
    data, model_class = settings.data, settings.model_class
    if data.inference_path and data.unseen_share:
        raise TercetError(
            "data.inference_path and data.unseen_share each make a test graph: set only one."
        )
    if data.inference_path or data.unseen_share:
        model_class.require_inductive()
        if "rules" in (settings.tasks or ()):
            raise TercetError("tasks=[rules] is not measured on a graph of new entities.")
    if model_class.inductive and data.kind != "triples":
        raise TercetError(
            f"model={model_class.name} follows paths, and a click log's new queries have "
            "none. Use an embedding model, such as model=rmen."
        )


def check_click_log(settings: RunSettings) -> None:
    negatives, tasks = settings.negatives, set(settings.tasks or ())
    if settings.data.kind == "triples":
        if "rerank" in tasks or negatives.name == "listed":
            raise TercetError(
                "tasks=[rerank] and negatives=listed need a click log: data=clicks or search17."
            )
    elif (
        {"link", "relation", "map", "rules"} & tasks
        or settings.entities.name != "free"
        or settings.pretrain
    ):
        raise TercetError(
            "A click log takes tasks=[rerank] or [rerank,classify], entities=free and "
            "pretrain=null. Its vectors come from its own files or text."
        )
    if negatives.name == "listed" and (negatives.side, negatives.shared_by) != ("tail", 1):
        raise TercetError("negatives=listed needs negatives.side=tail and shared_by=1.")
