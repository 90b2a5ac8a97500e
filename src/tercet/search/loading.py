"""Loads click logs as a `ClickGraph`, in which a click is a fact (query, user, document)."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor

from tercet.common.errors import TercetError
from tercet.data.directories import describe_ignored_files
from tercet.data.loading import check_frame_roles, locate_files
from tercet.data.settings import DataSettings
from tercet.graph.graph import SPLITS
from tercet.graph.id_mapping import COLUMNS, build_graph, encode_triples
from tercet.readers import ReaderContext, Source
from tercet.search.features import PREFIXES_BY_VECTOR_ROLE, build_features
from tercet.search.lists import DOCUMENT_PREFIX, QUERY_PREFIX, ClickGraph, ResultLists
from tercet.search.reader import read_clicks, read_search17


def load_click_graph(
    data: DataSettings,
    frames: Mapping[str, Any] | None = None,
    context: ReaderContext | None = None,
) -> ClickGraph:
    """Read the click log that `data` names, or `frames` by split, and hold out missing splits."""
    context, vector_sources = context or ReaderContext(data), {}
    if frames is not None:
        check_frame_roles(frames, SPLITS)
        logs = {split: read_clicks(frame, context) for split, frame in frames.items()}
    else:
        sources = locate_files(data)
        if data.path and not data.files:
            context.notes += describe_ignored_files(Path(data.path).expanduser())
        read_log = read_clicks if data.kind == "clicks" else read_search17
        logs = {
            split: _concatenate_logs(read_log(source, context) for source in sources[split])
            for split in SPLITS
            if split in sources
        }
        vector_sources = {
            role: sources[role][0] for role in PREFIXES_BY_VECTOR_ROLE if role in sources
        }
    logs = {split: _drop_unclicked_lists(log, split, context.notes) for split, log in logs.items()}
    holdout_splits = () if "valid" in logs else tuple(name for name in SPLITS if name not in logs)
    if holdout_splits:
        logs |= _split_holdout_lists(
            logs["train"], holdout_splits, data.held_out, data.split_seed, context.notes
        )
    graph = _build_click_graph(logs, vector_sources, data.topics)
    graph.notes[:0] = context.notes
    graph.holdout_splits = holdout_splits
    return graph


def add_triple_columns(log: pl.DataFrame) -> pl.DataFrame:
    """Add `head`, `relation` and `tail`: the graph's names of the query, user and document."""
    return log.with_columns(
        head=QUERY_PREFIX + pl.col("query"),
        relation="user",
        tail=DOCUMENT_PREFIX + pl.col("document"),
    )


def build_result_lists(log: pl.DataFrame, triples: Tensor) -> ResultLists:
    """Convert `log`, whose rows have the id triples `triples` [n, 3], to tensors."""
    list_ids = log["list"].rank("dense").cast(pl.Int64) - 1
    return ResultLists(
        triples,
        list_ids=torch.tensor(list_ids.to_numpy()),
        ranks=torch.tensor(log["rank"].to_numpy()),
        clicked=torch.tensor(log["clicked"].to_numpy()),
    )


def _concatenate_logs(logs: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate the files of one split. No list continues from one file into the next."""
    renumbered_logs, list_offset = [], 0
    for log in logs:
        renumbered_logs.append(log.with_columns(pl.col("list") + list_offset))
        list_offset += log["list"].n_unique()
    return pl.concat(renumbered_logs, how="diagonal")


def _drop_unclicked_lists(log: pl.DataFrame, split: str, notes: list[str]) -> pl.DataFrame:
    filtered_log = log.filter(pl.col("clicked").any().over("list"))
    if dropped_count := log["list"].n_unique() - filtered_log["list"].n_unique():
        notes.append(f"Skipped {dropped_count:,} {split} lists with no click.")
    if filtered_log.is_empty():
        raise TercetError(f"The {split} log has no click.")
    return filtered_log


def _split_holdout_lists(
    train_log: pl.DataFrame, splits: tuple[str, ...], fraction: float, seed: int, notes: list[str]
) -> dict[str, pl.DataFrame]:
    """Move `fraction` of the lists to each of `splits`. Return those logs and the training log."""
    list_ids = np.random.RandomState(seed).permutation(train_log["list"].unique().sort())
    holdout_size = max(1, round(fraction * len(list_ids)))
    if len(list_ids) <= holdout_size * len(splits):
        raise TercetError(
            f"{len(list_ids)} lists with a click are too few to hold out {holdout_size} for "
            f"{' and for '.join(splits)} (data.held_out={fraction})."
        )
    logs = {}
    for index, split in enumerate(splits):
        holdout_ids = list_ids[index * holdout_size : (index + 1) * holdout_size]
        is_held_out = pl.col("list").is_in(holdout_ids.tolist())
        logs[split], train_log = train_log.filter(is_held_out), train_log.filter(~is_held_out)
    notes.append(f"Held out {holdout_size:,} lists for {' and as many for '.join(splits)}.")
    return logs | {"train": train_log}


def _build_click_graph(
    logs: Mapping[str, pl.DataFrame], vector_sources: Mapping[str, Source], topic_count: int
) -> ClickGraph:
    logs = {split: add_triple_columns(logs[split]) for split in SPLITS if split in logs}
    frames = {split: log.filter("clicked") for split, log in logs.items()}
    frames |= {f"{split}_negatives": log.filter(~pl.col("clicked")) for split, log in logs.items()}
    base_graph = build_graph({role: frame.select(COLUMNS) for role, frame in frames.items()})
    graph = ClickGraph(
        **{field.name: getattr(base_graph, field.name) for field in fields(base_graph)}
    )
    for split, log in logs.items():
        triples = encode_triples(log, graph.entities, graph.relations)
        graph.lists[split] = build_result_lists(log, triples)
    graph.features = build_features(graph, logs, vector_sources, topic_count)
    return graph
