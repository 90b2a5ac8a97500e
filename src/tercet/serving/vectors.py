"""The embeddings that a model has learned, with their names."""

import warnings
from pathlib import Path

import torch
from torch import Tensor

from tercet.common.errors import SkippedRowsWarning, TercetError, build_unknown_name_error
from tercet.graph.graph import Side
from tercet.models import EmbeddingModel, Model
from tercet.serving.coverage import Coverage

_KINDS = ("entities", "relations")
_REPORTED_NAMES = 3


@torch.no_grad()
def _read_vectors(model: EmbeddingModel, kind: str) -> Tensor:
    if kind == "entities":
        return model.normalize_inputs(model.entities.get_first_rows(len(model.graph.entities)))
    relation_ids = torch.arange(len(model.graph.relations))
    weights, _ = model.read_weights(relation_ids[:, None], Side.TAIL)
    return torch.cat([vars(weights)[name].flatten(1) for name in model.per_relation], dim=1)


def get_learned_vectors(model: Model, coverage: Coverage, kind: str) -> tuple[list[str], Tensor]:
    """The names and vectors [n, width] of `kind`. Warns about the untrained ones that it omits."""
    if kind not in _KINDS:
        raise build_unknown_name_error("kind of vectors", kind, _KINDS)
    core = model.core
    if not isinstance(core, EmbeddingModel) or (kind == "relations" and not core.per_relation):
        raise TercetError(f"The model {core.name} has no vectors for {kind}.")
    if kind == "entities":
        names, is_learned = model.graph.entities, coverage.entity_mask
    else:
        names, is_learned = model.graph.relations, coverage.relation_mask & ~coverage.rule_only_mask
    vectors = _read_vectors(core, kind).detach()
    if is_learned.all():
        return names, vectors.clone()
    omitted_ids = (~is_learned).nonzero()[:, 0].tolist()
    examples = ", ".join(repr(names[index]) for index in omitted_ids[:_REPORTED_NAMES])
    message = (
        f"Omitted {len(omitted_ids):,} of {len(names):,} {kind} that have no training fact and "
        f"therefore no learned vector, such as {examples}."
    )
    warnings.warn(
        SkippedRowsWarning(message, omitted_ids),
        skip_file_prefixes=(str(Path(__file__).parent),),
        stacklevel=2,
    )
    learned_ids = is_learned.nonzero()[:, 0]
    return [names[index] for index in learned_ids.tolist()], vectors[learned_ids]
