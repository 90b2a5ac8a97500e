"""Holdout splits that leave every entity and relation with a training fact."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from tercet.common.errors import TercetError
from tercet.graph.graph import SPLITS, Graph
from tercet.graph.hashing import hash_facts, map_to_unit_interval

MAX_HELD_OUT = 10_000  # facts per split; more would only slow evaluation down
_TRAIN = SPLITS.index("train")
_SEED_LIMIT = 2**32  # above every `data.split_seed`


class _DistinctFacts(NamedTuple):
    triples: ndarray  # [n, 3]
    weights: ndarray | None  # [n]; a repeated fact has its maximum weight
    hashes: Tensor  # [n]
    is_inherited: ndarray  # [n]; whether the run's starting checkpoints have learned the fact


def split_holdout(graph: Graph, splits: Sequence[str], fraction: float, seed: int) -> Graph:
    """Move about `fraction` of the distinct training facts into each of `splits`.

    `graph.split_policy` gives the method, and the inherited facts, which stay in train.
    """
    facts = _get_distinct_facts(graph)
    if not splits:
        split_ids = np.full(len(facts.triples), _TRAIN, np.int8)
    elif graph.split_policy.method == "hash":
        keys = map_to_unit_interval(facts.hashes, seed)
        is_eligible = ~_mark_required_facts(graph, facts.triples, np.minimum(keys, 1 - keys))
        split_ids = _assign_by_hash(keys, is_eligible, facts.is_inherited, splits, fraction)
    else:
        split_ids = _assign_by_permutation(graph, facts.triples, splits, fraction, seed)
    return _move_facts(graph, facts, split_ids, splits)


def split_fold(
    graph: Graph, fold_count: int, fold_index: int, valid_fraction: float, seed: int
) -> Graph:
    """Move one of `fold_count` disjoint folds to test, and `valid_fraction` of the rest to valid.

    MAX_HELD_OUT limits only valid. One fact of each entity and relation is in no fold.
    """
    if len(graph.test):
        raise TercetError("data.folds makes the test split, but the data already has one.")
    facts = _get_distinct_facts(graph)
    fold_indices = (map_to_unit_interval(facts.hashes, seed) * fold_count).astype(np.int64)
    # Independent keys, so that no fold loses more of its facts to train or valid than another.
    keys = map_to_unit_interval(facts.hashes, seed + _SEED_LIMIT)
    is_eligible = ~_mark_required_facts(graph, facts.triples, keys)
    is_test = is_eligible & (fold_indices == fold_index)
    splits = ["valid"] if valid_fraction else []
    split_ids = _assign_by_hash(
        keys, is_eligible & ~is_test, facts.is_inherited, splits, valid_fraction
    )
    split_ids[is_test] = SPLITS.index("test")
    graph = _move_facts(graph, facts, split_ids, [*splits, "test"])
    graph.notes.append(
        f"The test split is fold {fold_index} of folds 0 to {fold_count - 1}. "
        f"{(~is_eligible).sum():,} facts are in no fold, so that train has every name."
    )
    return graph


def _get_distinct_facts(graph: Graph) -> _DistinctFacts:
    """The training facts without duplicates, which would leak their held-out copies."""
    triples = graph.train.numpy()  # sorted
    weights = None if graph.train_weights is None else graph.train_weights.numpy()
    is_first = np.r_[True, (triples[1:] != triples[:-1]).any(1)]
    if not is_first.all():
        triples = triples[is_first]
        weights = None if weights is None else np.maximum.reduceat(weights, is_first.nonzero()[0])
    hashes = hash_facts(graph, torch.from_numpy(triples))
    is_inherited = torch.isin(hashes, graph.split_policy.inherited_hashes).numpy()
    return _DistinctFacts(triples, weights, hashes, is_inherited)


def _move_facts(
    graph: Graph, facts: _DistinctFacts, split_ids: ndarray, splits: Sequence[str]
) -> Graph:
    """`graph` with `facts` in the splits that `split_ids` [n] index, except the inherited ones."""
    retained_count = int((split_ids[facts.is_inherited] != _TRAIN).sum())
    split_ids[facts.is_inherited] = _TRAIN
    changes: dict[str, Any] = {
        split: torch.from_numpy(facts.triples[split_ids == SPLITS.index(split)])
        for split in ("train", *splits)
    }
    if not all(len(changes[split]) for split in splits):
        raise _build_empty_split_error(splits, len(facts.triples), int(facts.is_inherited.sum()))
    if facts.weights is not None:
        changes["train_weights"] = torch.from_numpy(facts.weights[split_ids == _TRAIN])
    sizes = " and ".join(f"{len(changes[split]):,} facts for {split}" for split in splits)
    notes = [*graph.notes, f"Held out {sizes or 'no facts'}."]
    if retained_count:
        notes.append(
            f"Kept {retained_count:,} more in train, because the checkpoint that this run starts "
            "from has learned them."
        )
    if duplicate_count := len(graph.train) - len(facts.triples):
        notes.append(f"Merged {duplicate_count:,} repeated facts before splitting.")
    return replace(graph, **changes, holdout_splits=tuple(splits), notes=notes)


def _mark_required_facts(graph: Graph, triples: ndarray, priorities: ndarray) -> ndarray:
    """Mask [n] of the `triples` [n, 3] that have the top priority of an entity or a relation."""
    is_required = np.zeros(len(triples), bool)
    for columns, name_count in (((0, 2), len(graph.entities)), ((1,), len(graph.relations))):
        maxima = np.full(name_count, -1, priorities.dtype)
        for column in columns:
            np.maximum.at(maxima, triples[:, column], priorities)
        for column in columns:
            is_required |= priorities == maxima[triples[:, column]]
    return is_required


def _assign_by_hash(
    keys: ndarray,
    is_eligible: ndarray,
    is_inherited: ndarray,
    splits: Sequence[str],
    fraction: float,
) -> ndarray:
    """Indices [n] into SPLITS: valid takes the lowest `keys` [n] in [0, 1), and test the highest.

    Neither split therefore depends on the other, or on the number of facts below MAX_HELD_OUT.
    """
    split_ids = np.full(len(keys), _TRAIN, np.int8)
    distances = {split: keys if split == "valid" else 1 - keys for split in splits}
    for split, distance in distances.items():
        candidates = np.flatnonzero(is_eligible & (distance < fraction))
        selected = candidates[distance[candidates].argsort(kind="stable")[:MAX_HELD_OUT]]
        split_ids[selected] = SPLITS.index(split)
    # Each split gets its nearest available fact, which changes only a split that would be empty.
    is_available = is_eligible & ~is_inherited
    for split, distance in distances.items():
        nearest = np.where(is_available, distance, np.inf).argmin()
        if is_available[nearest]:
            split_ids[nearest], is_available[nearest] = SPLITS.index(split), False
    return split_ids


def _assign_by_permutation(
    graph: Graph, triples: ndarray, splits: Sequence[str], fraction: float, seed: int
) -> ndarray:
    """Indices [n] into SPLITS, as in runs that were stored without a split method."""
    # RandomState's stream is the same in every NumPy version.
    positions = np.random.RandomState(seed).permutation(len(triples))
    eligible = np.flatnonzero(~_mark_required_facts(graph, triples, positions))
    eligible = eligible[positions[eligible].argsort()]
    size = min(max(1, round(fraction * len(triples))), MAX_HELD_OUT, len(eligible) // len(splits))
    split_ids = np.full(len(triples), _TRAIN, np.int8)
    split_ids[eligible[: size * len(splits)]] = np.tile([*map(SPLITS.index, splits)], size)
    return split_ids


def _build_empty_split_error(
    splits: Sequence[str], fact_count: int, inherited_count: int
) -> TercetError:
    problem = f"Cannot hold out {' and '.join(splits)} facts"
    if inherited_count:
        return TercetError(
            f"{problem}: the checkpoint that this run starts from has learned {inherited_count:,} "
            f"of the {fact_count:,} facts, and testing on those would inflate its results. Add "
            "facts, or start without that checkpoint."
        )
    return TercetError(
        f"{problem}: nearly every one of the {fact_count:,} facts is the only one of an entity or "
        "relation, which training would then never see. Add facts, or give train, valid and test "
        "files."
    )
