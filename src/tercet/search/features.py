"""The query, document and user vectors of a click log, from vector files or a topic model."""

from collections.abc import Mapping

import polars as pl
import torch
from torch import Tensor

from tercet.common.errors import TercetError
from tercet.data.vectors import read_vectors
from tercet.readers import Source
from tercet.search.lists import DOCUMENT_PREFIX, QUERY_PREFIX, ClickFeatures, ClickGraph
from tercet.search.topics import fit_topics, infer_topic_mixtures

# The roles in `data.files` of vector files, with the prefix that their names have in the graph.
PREFIXES_BY_VECTOR_ROLE = {
    "query_vectors": QUERY_PREFIX,
    "document_vectors": DOCUMENT_PREFIX,
    "user_vectors": "",
}


def build_features(
    graph: ClickGraph,
    logs: Mapping[str, pl.DataFrame],
    vector_sources: Mapping[str, Source],
    topic_count: int,
) -> ClickFeatures | None:
    """Return the vectors of the names in `graph`, or None if there are no vectors and no text.

    `logs` are by split, with triple columns, and `vector_sources` by role. Without a file of
    document vectors, a topic model is fitted to the text of the clicked training documents.
    """
    entity_vectors: dict[str, Tensor] = {}
    user_vectors: dict[str, Tensor] = {}
    for role, source in vector_sources.items():
        prefix = PREFIXES_BY_VECTOR_ROLE[role]
        if role == "user_vectors":
            user_vectors |= _read_named_vectors(source, graph.relations, prefix, graph.notes)
        else:
            entity_vectors |= _read_named_vectors(source, graph.entities, prefix, graph.notes)
    words, topics = list[str](), torch.empty(0, 0)
    text_logs = {split: log.filter(pl.col("text") != "") for split, log in logs.items()}
    if "document_vectors" not in vector_sources and any(map(len, text_logs.values())):
        clicks = text_logs["train"].filter("clicked").unique("tail", keep="first").sort("tail")
        words, topics = fit_topics(clicks["text"].to_list(), topic_count)
        documents = pl.concat(log.select("tail", "text") for log in text_logs.values())
        entity_vectors |= infer_document_vectors(documents, words, topics)
    widths = {len(vector) for vector in (*entity_vectors.values(), *user_vectors.values())}
    if len(widths) > 1:
        raise TercetError(
            f"Query, document and user vectors must have the same width; got {sorted(widths)}. "
            "For vectors inferred from text, the width is data.topics."
        )
    if not widths:
        return None
    zero_vector = torch.zeros(*widths)
    entity_matrix = torch.stack([entity_vectors.get(name, zero_vector) for name in graph.entities])
    user_matrix = torch.stack([user_vectors.get(name, zero_vector) for name in graph.relations])
    for lists in graph.lists.values():
        lists.fill_missing_query_vectors(entity_matrix)
    return ClickFeatures(entity_matrix, user_matrix, words, topics)


def infer_document_vectors(
    log: pl.DataFrame, words: list[str], topics: Tensor
) -> dict[str, Tensor]:
    """Return the topic mixture of each document's first nonempty text, by entity name."""
    documents = log.filter(pl.col("text") != "").unique("tail", keep="first")
    if documents.is_empty():
        return {}
    mixtures = infer_topic_mixtures(documents["text"].to_list(), words, topics)
    return dict(zip(documents["tail"], mixtures, strict=True))


def _read_named_vectors(
    source: Source, graph_names: list[str], prefix: str, notes: list[str]
) -> dict[str, Tensor]:
    """Read the vectors of the `graph_names` that start with `prefix`, which the file omits."""
    names = {name.removeprefix(prefix) for name in graph_names if name.startswith(prefix)}
    vectors = read_vectors(source, names)
    notes.append(f"{source} has vectors for {len(vectors):,} of {len(names):,} names.")
    return {prefix + name: vector for name, vector in vectors.items()}
