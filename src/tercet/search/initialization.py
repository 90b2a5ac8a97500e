"""Initializes an embedding model from the vectors of a click log."""

from typing import Any

import torch

from tercet.data.vectors import compute_principal_axes
from tercet.models import EmbeddingModel, Model
from tercet.search.lists import ClickGraph


@torch.no_grad()
def initialize_from_click_log(model: Model, graph: ClickGraph, mean_norm: float) -> None:
    """Freeze the queries and documents that have vectors, and initialize the users that do.

    Entities that training does not see are set to zero. `model.extras["search"]` gets what is
    needed to embed new queries and documents in the same way.
    """
    state: dict[str, Any] = {"projection": None, "words": [], "topics": None}
    model.extras["search"] = state
    if not isinstance(model, EmbeddingModel) or not (table := model.entities.table):
        return
    train_entity_count = graph.count_entities_up_to_split("train")
    table.weight[train_entity_count:] = 0
    if (features := graph.features) is None:
        return
    projection = _fit_projection(
        features.entity_vectors[:train_entity_count], model.width, mean_norm
    )
    state |= {"projection": projection, "words": features.words, "topics": features.topics}
    table.frozen_mask = has_vector = features.entity_vectors.any(1)
    table.weight[has_vector] = features.entity_vectors[has_vector] @ projection
    user_table = getattr(model.per_relation, "r", None)
    if user_table is not None and user_table.shape == (model.width,):
        user_ids = features.user_vectors.any(1).nonzero().squeeze(1)
        user_vectors = features.user_vectors[user_ids] @ projection
        user_table.assign_rows(model.get_relation_rows(user_ids), user_vectors)
        model.known_relation_mask[user_ids] = True


def _fit_projection(vectors: torch.Tensor, width: int, mean_norm: float) -> torch.Tensor:
    """Return a matrix [input width, `width`] that scales nonzero `vectors` to `mean_norm`."""
    vectors = vectors[vectors.any(1)]
    projection = torch.eye(vectors.shape[1], width)
    if vectors.shape[1] > width:
        projection = compute_principal_axes(vectors, width)
    if len(vectors):
        projection *= mean_norm / (vectors @ projection).norm(dim=1).mean()
    return projection
