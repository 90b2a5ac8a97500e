"""Maps triples of names to triples of ids."""

from collections.abc import Mapping
from itertools import count
from typing import Any

import numpy as np
import polars as pl
import torch
from numpy import ndarray
from torch import Tensor

from tercet.common.errors import TercetError
from tercet.graph.graph import SPLITS, Graph, create_empty_triples
from tercet.graph.index import check_key_range
from tercet.kernels.hash_table import find_hash_indices
from tercet.kernels.threads import map_in_threads

COLUMNS = ("head", "relation", "tail")


def build_graph(
    frames: Mapping[str, pl.DataFrame], test_parts: Mapping[str, pl.DataFrame] | None = None
) -> Graph:
    """Assign ids to the names in `frames`. Triples are sorted, so row order has no effect.

    Args:
        frames: Frames with the string columns `COLUMNS`, by the name of a triple field of `Graph`.
            The one for train may have a column `weight`.
        test_parts: Named subsets of the test facts.
    """
    if "train" not in frames or frames["train"].is_empty():
        raise TercetError("The graph has no training triples.")
    split_indices = {
        role: index
        for index, split in enumerate(SPLITS)
        for role in frames
        if role.startswith(split)
    }
    entities, entity_ids = _assign_ids(
        [
            (index, frames[role][end])
            for role, index in split_indices.items()
            for end in COLUMNS[::2]
        ]
    )
    relations, relation_ids = _assign_ids(
        [(index, frames[role]["relation"]) for role, index in split_indices.items()]
    )
    check_key_range(len(entities), len(relations))
    fields: dict[str, Any] = {}
    id_columns = zip(split_indices, entity_ids[::2], relation_ids, entity_ids[1::2], strict=True)
    for role, heads, role_relations, tails in id_columns:
        keys = (heads.astype(np.int64) * len(relations) + role_relations) * len(entities) + tails
        weights = frames[role].get_column("weight", default=None) if role == "train" else None
        if weights is not None and (weights != 1).any():
            rows = pl.DataFrame({"key": keys, "weight": weights}).sort("key", "weight")
            fields["train_weights"] = torch.tensor(rows["weight"].to_numpy(), dtype=torch.float32)
        keys.sort()
        fields[role] = _decode_keys(keys, len(entities), len(relations))
    graph = Graph(entities, relations, **fields)
    for name, part in (test_parts or {}).items():
        if len(part.join(frames["test"], on=COLUMNS, how="anti")):
            raise TercetError(f"The test part {name!r} contains triples that are not test facts.")
        graph.test_parts[name] = encode_triples(part, entities, relations)
    return graph


def encode_triples(frame: pl.DataFrame, entities: list[str], relations: list[str]) -> Tensor:
    """The ids [n, 3] of the rows of `frame`, in their order. Every name must be in the lists."""
    dtypes = dict.fromkeys(COLUMNS, pl.Enum(entities)) | {"relation": pl.Enum(relations)}
    ids = frame.select(pl.col(column).cast(dtypes[column]).to_physical() for column in COLUMNS)
    return torch.from_numpy(ids.to_numpy(order="c").astype(np.int64).reshape(-1, 3))


def encode_known_triples(frame: pl.DataFrame, graph: Graph) -> Tensor:
    """The distinct rows [n, 3] of `frame` whose three names are all in `graph`, sorted by id."""
    if frame.is_empty():
        return create_empty_triples()
    entities, relations = pl.Enum(graph.entities), pl.Enum(graph.relations)
    vocabularies = entities, relations, entities
    ids = torch.stack([*map(look_up_ids, frame.select(COLUMNS), vocabularies, strict=True)], dim=1)
    return torch.from_numpy(np.unique(ids[(ids >= 0).all(dim=1)].numpy(), axis=0))


def look_up_ids(names: pl.Series, vocabulary: pl.Enum) -> Tensor:
    """The index [n] of each of `names` in `vocabulary`, or -1."""
    ids = names.cast(vocabulary, strict=False).to_physical()
    return torch.tensor(ids.cast(pl.Int64).fill_null(-1).to_numpy())


def _assign_ids(columns: list[tuple[int, pl.Series]]) -> tuple[list[str], list[ndarray]]:
    """The vocabulary of the (split index, names) pairs in `columns`, and each column's ids.

    The vocabulary is ordered by a name's first split, then alphabetically.
    """
    split_indices, name_columns = zip(*columns, strict=True)
    names = pl.concat(name_columns)
    column_stops = np.cumsum([len(column) for column in name_columns])
    # Hashes are grouped several times faster than strings. A collision costs another iteration.
    for seed in count():
        hashes = names.hash(seed)
        first_rows = hashes.arg_unique()
        first_columns = column_stops.searchsorted(first_rows.to_numpy(), "right")
        distinct = pl.DataFrame(
            {
                "split": np.array(split_indices)[first_columns],
                "name": names.gather(first_rows),
                "hash": hashes.gather(first_rows),
            }
        )
        distinct = distinct.sort("split", "name")
        ids = pl.Series(find_hash_indices(distinct["hash"].to_numpy(), hashes.to_numpy()))
        vocabulary = distinct["name"].to_list()
        if _verify_ids(ids, vocabulary, names):
            break
    return vocabulary, np.split(ids.to_numpy(), column_stops[:-1])


def _verify_ids(ids: pl.Series, vocabulary: list[str], names: pl.Series) -> bool:
    # A new Series stores the names contiguously, which makes the gather faster.
    contiguous_names = pl.Series(vocabulary, dtype=pl.String)
    slice_size = 2**20

    def verify_slice(start: int) -> bool:
        expected_names = names.slice(start, slice_size)
        return contiguous_names.gather(ids.slice(start, slice_size)).equals(expected_names)

    return all(map_in_threads(verify_slice, range(0, len(ids), slice_size)))


def _decode_keys(keys: ndarray, entity_count: int, relation_count: int) -> Tensor:
    """The triples [n, 3] of `keys` [n] = (head * R + relation) * E + tail. Overwrites `keys`."""
    triples = np.empty((len(keys), 3), np.int64)
    np.divmod(keys, entity_count, out=(keys, triples[:, 2]))
    np.divmod(keys, relation_count, out=(triples[:, 0], triples[:, 1]))
    return torch.from_numpy(triples)
