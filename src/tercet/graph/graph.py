"""A knowledge graph with its splits, as names and integer triples."""

import hashlib
import json
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple

import torch
from torch import Tensor

SPLITS = ("train", "valid", "test")
SplitMethod = Literal["hash", "permutation"]


class Side(IntEnum):
    """The end of a triple that a query asks for. The other end is the query's anchor."""

    TAIL = 0
    HEAD = 1

    @property
    def anchor_column(self) -> int:
        return 0 if self is Side.TAIL else 2

    @property
    def answer_column(self) -> int:
        return 2 - self.anchor_column


def create_empty_triples() -> Tensor:
    return torch.empty(0, 3, dtype=torch.int64)


@dataclass(frozen=True, eq=False)
class SplitPolicy:
    """What determines an automatic split besides the facts and the config. Checkpoints store it."""

    method: SplitMethod = "hash"  # "permutation" reproduces the splits of earlier releases
    # Sorted `hash_facts` values [n] of the facts that the run's starting checkpoints have learned.
    inherited_hashes: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.int64))


class _VocabularySize(NamedTuple):
    entity_count: int
    relation_count: int


@dataclass(eq=False)
class Graph:
    """Triples are [n, 3] tensors of (head, relation, tail) ids.

    Ids are ordered by the first split that contains the name, then alphabetically, so a later
    split never changes an id in an earlier one.
    """

    # Whether a triple records an event, so that repeats and unseen entities are not data errors.
    is_event_log: ClassVar[bool] = False

    entities: list[str]
    relations: list[str]
    train: Tensor
    valid: Tensor = field(default_factory=create_empty_triples)
    test: Tensor = field(default_factory=create_empty_triples)
    train_negatives: Tensor = field(default_factory=create_empty_triples)
    valid_negatives: Tensor = field(default_factory=create_empty_triples)
    test_negatives: Tensor = field(default_factory=create_empty_triples)
    test_parts: dict[str, Tensor] = field(default_factory=dict)
    descriptions: list[str] | None = None  # one per entity
    holdout_splits: tuple[str, ...] = ()  # splits that were taken out of the training file
    notes: list[str] = field(default_factory=list)  # what the loader skipped or assumed
    # For an inductive test, a graph with the same relation ids and separate entity ids. Its `train`
    # is observed at test time, its `test` replaces this graph's, and its `valid` only filters.
    inference: Graph | None = None
    origin: str = ""  # describes the source of an inference graph
    # The rows of any split that the user labelled false. They are never proposed as answers.
    false_triples: Tensor = field(default_factory=create_empty_triples)
    # Those of the training split, which are sampled as negatives. Unlike `train_negatives`, they
    # add no name to the graph and do not enter its hashes.
    train_false_triples: Tensor = field(default_factory=create_empty_triples)
    split_policy: SplitPolicy = field(default_factory=SplitPolicy)
    # Metadata, which does not enter `hashes`. A name without a value has "" or [].
    labels: list[str] | None = None  # one per entity
    types: list[list[str]] | None = None  # per entity, sorted; entities may share a list object
    relation_labels: list[str] | None = None
    # False for descriptions that were found as metadata, so that finding them changes no hash.
    hashes_descriptions: bool = True
    # float32 [n], aligned with `train`; None if all are 1. See also `look_up_weights`.
    train_weights: Tensor | None = None

    @property
    def test_graph(self) -> Graph:
        return self.inference or self

    def get_facts(self, split: str) -> Tensor:
        return {"train": self.train, "valid": self.valid, "test": self.test}[split]

    def get_labelled_negatives(self, split: str) -> Tensor:
        negatives = {"valid": self.valid_negatives, "test": self.test_negatives}
        return negatives.get(split, self.train_negatives)

    def get_facts_up_to_split(self, split: str) -> Tensor:
        """The facts of `split` and of the splits before it."""
        return torch.cat([self.get_facts(s) for s in SPLITS[: SPLITS.index(split) + 1]])

    def count_entities_up_to_split(self, split: str) -> int:
        """The number of entities in `split` and the splits before it. They have the lowest ids."""
        return self._vocabulary_sizes[split].entity_count

    def count_relations_up_to_split(self, split: str) -> int:
        return self._vocabulary_sizes[split].relation_count

    @cached_property
    def _vocabulary_sizes(self) -> dict[str, _VocabularySize]:
        sizes, max_ids = {}, torch.full((3,), -1)
        for split in SPLITS:
            for triples in (self.get_facts(split), self.get_labelled_negatives(split)):
                max_ids = max_ids.maximum(triples.amax(0)) if len(triples) else max_ids
            sizes[split] = _VocabularySize(int(max_ids[::2].max()) + 1, int(max_ids[1]) + 1)
        return sizes

    @cached_property
    def hashes(self) -> dict[str, str]:
        """A SHA-256 digest of each split's content, independent of the file format."""
        hashes = {}
        for split in SPLITS:
            entity_count, relation_count = self._vocabulary_sizes[split]
            header = [
                self.entities[:entity_count],
                self.relations[:relation_count],
                len(self.get_facts(split)),
            ]
            digest = hashlib.sha256(json.dumps(header).encode())
            for tensor in self._list_hashed_tensors(split):
                digest.update(tensor.contiguous().numpy().data)
            hashes[split] = digest.hexdigest()
        if self.descriptions and self.hashes_descriptions:
            text = json.dumps(self.descriptions).encode()
            hashes["descriptions"] = hashlib.sha256(text).hexdigest()
        if self.inference:
            text = json.dumps(self.inference.hashes).encode()
            hashes["inference"] = hashlib.sha256(text).hexdigest()
        return hashes

    def _list_hashed_tensors(self, split: str) -> list[Tensor]:
        return [self.get_facts(split), self.get_labelled_negatives(split)]
