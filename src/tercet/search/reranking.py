"""Reranks new result lists, whose queries, users and documents may be unseen in training."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl
import torch
from torch import Tensor

from tercet.common.errors import TercetError
from tercet.graph.id_mapping import encode_triples, look_up_ids
from tercet.models import EmbeddingModel, Model
from tercet.models.scores import require_finite_scores
from tercet.search.features import infer_document_vectors
from tercet.search.lists import DOCUMENT_PREFIX, QUERY_PREFIX
from tercet.search.loading import add_triple_columns, build_result_lists
from tercet.search.ranking import blend_scores, get_blend_weights, score_results

Vectors = Mapping[str, Sequence[float] | Tensor]


def rerank_lists(
    model: Model,
    search_state: Mapping[str, Any],
    log: pl.DataFrame,
    query_vectors: Vectors,
    document_vectors: Vectors,
) -> pl.DataFrame:
    """Return the rows of `log`, from `read_clicks`, with each list sorted by blended score.

    `search_state` is `model.extras["search"]`. `query_vectors` and `document_vectors`, by name, are
    used where the model has no vector.
    """
    graph, log = model.graph, add_triple_columns(log)
    names = pl.concat([log["head"], log["tail"]]).unique().to_list()
    users = log["user"].unique().to_list()
    lists = build_result_lists(log, encode_triples(log, names, users))
    entity_ids = look_up_ids(pl.Series(names), pl.Enum(graph.entities))  # -1 if unknown
    user_ids = look_up_ids(pl.Series(users), pl.Enum(graph.relations))
    triples = lists.triples.clone()  # its entities are indices into `names`
    triples[:, 1] = user_ids[triples[:, 1]]
    if isinstance(model, EmbeddingModel):
        provided_vectors = {QUERY_PREFIX + name: row for name, row in query_vectors.items()}
        provided_vectors |= {DOCUMENT_PREFIX + name: row for name, row in document_vectors.items()}
        with torch.no_grad():
            vectors = model.entities(entity_ids.clamp_min(0)) * (entity_ids >= 0).unsqueeze(1)
        if (projection := search_state.get("projection")) is not None:
            input_vectors = _build_input_vectors(names, provided_vectors, log, search_state)
            vectors = torch.where(vectors.any(1, keepdim=True), vectors, input_vectors @ projection)
            lists.fill_missing_query_vectors(vectors)
        elif provided_vectors:
            raise TercetError(
                "This model was trained without vectors, so query and document vectors cannot be "
                "used."
            )
        scores = score_results(model, triples, vectors.__getitem__)
    else:
        triples[:, ::2] = entity_ids[triples[:, ::2]]
        scores = score_results(model, triples)
    scores = require_finite_scores(scores, model)
    return _sort_results(log, blend_scores(scores, lists.ranks, get_blend_weights(model)))


def _build_input_vectors(
    names: list[str], provided_vectors: Vectors, log: pl.DataFrame, search_state: Mapping[str, Any]
) -> Tensor:
    """Return [names, input width]: a provided vector, else a topic mixture, else zeros."""
    vectors_by_name: dict[str, Any] = {}
    if search_state["words"]:
        vectors_by_name |= infer_document_vectors(
            log, search_state["words"], search_state["topics"]
        )
    vectors_by_name |= provided_vectors
    width = len(search_state["projection"])
    vectors = torch.zeros(len(names), width)
    for row, name in enumerate(names):
        if name in vectors_by_name:
            vector = torch.as_tensor(vectors_by_name[name])
            if vector.shape != (width,):
                raise TercetError(
                    f"The vector of {name!r} must have {width} numbers; got the shape "
                    f"{tuple(vector.shape)}."
                )
            vectors[row] = vector
    return vectors


def _sort_results(log: pl.DataFrame, scores: Tensor) -> pl.DataFrame:
    """Sort each list by descending `scores`, with ties in the search engine's order."""
    table = log.with_columns(score=scores.numpy(), engine_rank="rank")
    table = table.sort("list", "score", descending=[False, True], maintain_order=True)
    return table.select(
        *([pl.col("list_name").alias("list")] if "list_name" in table.columns else []),
        "query",
        "user",
        "document",
        pl.int_range(1, pl.len() + 1).over("list").alias("rank"),
        "engine_rank",
        "score",
    )
