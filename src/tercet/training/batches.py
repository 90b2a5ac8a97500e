"""Training batches: equal blocks of facts, where each block shares its negatives."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import ceil
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy import ndarray
from numpy.random import Generator
from torch import Tensor

from tercet.common.errors import TercetError
from tercet.graph.graph import Graph, Side
from tercet.graph.index import TripleIndex
from tercet.kernels.transfer import move_to_device
from tercet.training.labelled_negatives import LabelledNegatives
from tercet.training.negatives import NegativeSampler, NegativeSettings, SamplerFactory

# Lightning's hooks cost as much as a small model's step, so one `training_step` takes many steps.
STEPS_PER_CALL = 32
_DEFAULT_BLOCK_SIZE = 64  # where `negatives.shared_by` does not determine it
_MAX_PADDING_FRACTION = 0.15  # of an epoch's facts, when each block holds one relation


@dataclass(slots=True)
class Batch:
    """G blocks of S facts, all corrupted on one side."""

    side: Side
    anchors: Tensor  # [G, S]
    relations: Tensor  # [G, S], or [G, 1] when each block holds one relation
    answers: Tensor  # [G, S]
    weights: Tensor  # [G * S]: each fact's weight in the loss, zero for padding
    query_keys: Tensor  # [G * S]: from `TripleIndex.compute_query_keys`
    negatives: Tensor  # [P, N], ascending: one pool for the batch, one per block or one per fact
    known_keys: Tensor  # the sorted keys of the facts that must not count as negatives
    fact_count: int
    nominal_size: int  # the configured batch size, by which `weights` are divided


class BatchGroup(list[Batch]):
    """The batches of one Lightning step."""

    def to(self, *_: Any, **__: Any) -> Self:
        """Lightning calls this instead of moving each tensor, which is already on its device."""
        return self


class BatchPlan(NamedTuple):
    side: Side
    fact_indices: ndarray  # [G, S], with -1 for padding


class BatchBuilder:
    """Arranges triples into batches and draws their negatives.

    Args:
        known: The triples that are masked if they are drawn as negatives.
        by_relation: Whether each block must hold one relation.
    """

    def __init__(
        self,
        graph: Graph,
        known: TripleIndex,
        negatives: NegativeSettings,
        batch_size: int,
        *,
        by_relation: bool,
        sampler: SamplerFactory = NegativeSampler,
        device: torch.device | None = None,
    ) -> None:
        self.graph, self.known, self.negatives = graph, known, negatives
        self.sampler, self.device = sampler(graph, known, negatives), device or torch.device("cpu")
        self.labelled = LabelledNegatives(graph) if len(graph.train_false_triples) else None
        known_keys = self.labelled.remove_keys(known.keys) if self.labelled else known.keys
        self.known_keys = (known_keys if negatives.mask_known else torch.tensor([-1])).to(device)
        is_typed = negatives.name == "typed"
        self.by_relation = by_relation or is_typed
        self.batch_size = min(batch_size, len(graph.train))
        self.has_one_pool = negatives.name == "all" or (
            negatives.shared_by >= max(batch_size, 2) and not is_typed
        )
        self.has_pool_per_fact = negatives.shared_by == 1 and not self.has_one_pool
        self.block_count = ceil(self.batch_size / self._compute_max_block_size())
        self.block_size = self.batch_size // self.block_count

    def _compute_max_block_size(self) -> int:
        has_pool_per_block = not (self.has_one_pool or self.has_pool_per_fact)
        size = self.negatives.shared_by if has_pool_per_block else _DEFAULT_BLOCK_SIZE
        if not self.by_relation:
            return size
        # On average, each relation leaves one block per side half empty.
        max_padding = _MAX_PADDING_FRACTION * len(self.graph.train)
        padding_per_relation = max_padding / self.graph.count_relations_up_to_split("train")
        return min(size, 2 ** int(np.log2(max(padding_per_relation, 1))))

    def plan_batches(self, triples: ndarray, generator: Generator) -> list[BatchPlan]:
        """Divide `triples` [n, 3] into shuffled batches."""
        plans = []
        for side, indices in self.sampler.assign_sides(triples[:, 1], generator).items():
            groups = triples[indices, 1] if self.by_relation else np.zeros_like(indices)
            blocks = generator.permutation(pack_blocks(indices, groups, self.block_size))
            plans += [
                BatchPlan(side, blocks[start : start + self.block_count])
                for start in range(0, len(blocks), self.block_count)
            ]
        return [plans[index] for index in generator.permutation(len(plans))]

    def build_batches(
        self,
        triples: ndarray,
        plans: Sequence[BatchPlan],
        generator: Generator,
        triple_weights: ndarray | None = None,
    ) -> BatchGroup:
        """Build the batches of all `plans` in one vectorized pass, and then split them."""
        sides = [plan.side for plan in plans]
        block_counts = [len(plan.fact_indices) for plan in plans]
        block_starts = np.cumsum([0, *block_counts]).tolist()
        indices = np.concatenate([plan.fact_indices for plan in plans])  # [all blocks, S]
        is_fact, is_head_query = indices >= 0, np.repeat(sides, block_counts)[:, None]
        # Padding repeats the block's first fact, so that it touches no other row.
        blocks = triples.take(np.where(is_fact, indices, indices[:, :1]), axis=0)
        heads, relations, tails = blocks[..., 0], blocks[..., 1], blocks[..., 2]
        anchors = np.where(is_head_query, tails, heads)
        answers = np.where(is_head_query, heads, tails)
        weights = is_fact * np.float32(1 / self.batch_size)
        if triple_weights is not None:
            weights *= triple_weights[indices]
        query_keys = self.known.compute_query_keys(anchors, relations, is_head_query)
        padded_fact_counts = [count * self.block_size for count in block_counts]
        fields = (
            self._split_array(anchors, block_counts),
            self._split_array(relations[:, :1] if self.by_relation else relations, block_counts),
            self._split_array(answers, block_counts),
            self._split_array(weights.ravel(), padded_fact_counts),
            self._split_array(query_keys.ravel(), padded_fact_counts),
            self._draw_pools(anchors, relations, query_keys, sides, block_starts, generator),
            [self.known_keys] * len(plans),
            np.add.reduceat(is_fact.sum(1), block_starts[:-1]).tolist(),
            [self.batch_size] * len(plans),
        )
        return BatchGroup(map(Batch, sides, *fields, strict=True))

    def _draw_pools(
        self,
        anchors: ndarray,
        relations: ndarray,
        query_keys: ndarray,
        sides: Sequence[Side],
        block_starts: list[int],
        generator: Generator,
    ) -> Sequence[Tensor]:
        """The negatives [P, N] of each batch, whose blocks begin at its entry in `block_starts`."""
        if self.negatives.name == "all":
            return [torch.arange(self.sampler.entity_count, device=self.device)[None]] * len(sides)
        pools_per_block = self.block_size if self.has_pool_per_fact else 1
        block_slices = [
            slice(start, start + 1 if self.has_one_pool else stop)
            for start, stop in pairwise(block_starts)
        ]
        pool_counts = [(blocks.stop - blocks.start) * pools_per_block for blocks in block_slices]
        if self.sampler.is_query_independent:
            pools = self.sampler.draw_uniformly(sum(pool_counts), generator)
        else:
            query_slices = [(blocks, slice(pools_per_block)) for blocks in block_slices]
            draws = [
                self.sampler.draw_negatives(
                    anchors[queries].ravel(), relations[queries].ravel(), side, generator
                )
                for side, queries in zip(sides, query_slices, strict=True)
            ]
            pools = np.concatenate(draws, dtype=np.int64)
        pools.sort()
        if self.labelled:
            facts_per_pool = np.diff(block_starts) * self.block_size // pool_counts
            pool_sizes = np.repeat(facts_per_pool, pool_counts)
            self.labelled.insert_negatives(pools, pool_sizes, query_keys.ravel(), generator)
        return self._split_array(pools, pool_counts)

    def _split_array(self, array: ndarray, sizes: list[int]) -> Sequence[Tensor]:
        tensor = torch.from_numpy(np.ascontiguousarray(array))
        return move_to_device(tensor, self.device).split(sizes)


class EpochLoader:
    """One process's batches of an epoch, in groups of about `steps_per_call`.

    An epoch depends only on `seed`, its number and `rank`. Its batch count varies with the padding,
    while Lightning needs a constant length, so the groups absorb the difference.

    Args:
        get_epoch: Returns the number of the current epoch.
        get_inferred_triples: May return further triples [n, 3] for the epoch, and weights [n].
    """

    def __init__(
        self,
        builder: BatchBuilder,
        *,
        steps_per_call: int = STEPS_PER_CALL,
        seed: int = 0,
        get_epoch: Callable[[], int] = lambda: 0,
        rank: int = 0,
        world_size: int = 1,
        get_inferred_triples: Callable[[], tuple[Tensor, Tensor] | None] = lambda: None,
    ) -> None:
        self.builder, self.steps_per_call = builder, steps_per_call
        self.seed, self.get_epoch, self.rank, self.world_size = seed, get_epoch, rank, world_size
        self.get_inferred_triples = get_inferred_triples
        self._triples, self._fact_weights = builder.graph.train.numpy(), None
        if (weights := builder.graph.train_weights) is not None:
            # With a mean of 1, the unit of the weights does not change the step size.
            self._fact_weights = (weights / weights.mean()).numpy()
        self._triple_weights: ndarray | None = self._fact_weights

    def __len__(self) -> int:
        builder = self.builder
        example_count = len(builder.graph.train) * (2 if builder.negatives.side == "both" else 1)
        return ceil(example_count / (builder.batch_size * self.world_size * self.steps_per_call))

    def __iter__(self) -> Iterator[BatchGroup]:
        if inferred := self.get_inferred_triples():
            self._set_inferred_triples(*inferred)
        epoch_seed = [self.seed, self.get_epoch()]
        plans = self.builder.plan_batches(self._triples, np.random.default_rng(epoch_seed))
        # Every rank must take the same number of steps, so the first batches are repeated.
        step_count = ceil(len(plans) / self.world_size)
        plan_indices = (np.arange(step_count) * self.world_size + self.rank) % len(plans)
        generator = np.random.default_rng([*epoch_seed, self.rank + 1])
        for indices in np.array_split(plan_indices, len(self)):
            call_plans = [plans[index] for index in indices]
            yield self.builder.build_batches(
                self._triples, call_plans, generator, self._triple_weights
            )

    def _set_inferred_triples(self, triples: Tensor, weights: Tensor) -> None:
        if labelled := self.builder.labelled:  # a rule may infer a triple that is labelled false
            is_allowed = ~labelled.contains_triples(triples)
            triples, weights = triples[is_allowed], weights[is_allowed]
        facts = self.builder.graph.train.numpy()
        self._triples = np.concatenate([facts, triples])
        fact_weights = self._fact_weights
        if fact_weights is None:
            fact_weights = np.ones(len(facts), np.float32)
        self._triple_weights = np.concatenate([fact_weights, weights])


def pack_blocks(items: ndarray, groups: ndarray, block_size: int) -> ndarray:
    """Blocks [n, block_size] of `items` from one of `groups` each, padded with -1."""
    counts = np.bincount(groups)
    # A narrow integer type gets NumPy's linear-time sort.
    order = groups.astype(np.min_scalar_type(len(counts))).argsort(kind="stable")
    padding = -counts % block_size
    packed = np.full(len(items) + padding.sum(), -1)
    packed[np.arange(len(items)) + np.repeat(padding.cumsum() - padding, counts)] = items[order]
    return packed.reshape(-1, block_size)


def convert_batch_to_triples(batch: Tensor | Sequence[Tensor], graph: Graph) -> Tensor:
    """Ids [n, 3] from a DataLoader's batch: one tensor [n, 3], or heads, relations and tails."""
    tensors: list[Any] = list(batch) if isinstance(batch, list | tuple) else [batch]
    shapes = [tuple(t.shape) if isinstance(t, Tensor) else type(t).__name__ for t in tensors]
    if len(tensors) == 3 and all(isinstance(t, Tensor) and t.dim() == 1 for t in tensors):
        tensors = [torch.stack(tensors, dim=1)]
    triples = tensors[0] if len(tensors) == 1 else None
    if not isinstance(triples, Tensor) or triples.shape[1:] != (3,) or triples.is_floating_point():
        raise TercetError(
            f"A batch must be integer ids: one tensor [n, 3] or three tensors [n]; got {shapes}."
        )
    limits = torch.tensor([len(graph.entities), len(graph.relations), len(graph.entities)])
    if ((triples < 0) | (triples >= limits.to(triples.device))).any():
        raise TercetError(
            f"A batch has an id outside the model's graph, which has {len(graph.entities):,} "
            f"entities and {len(graph.relations):,} relations. Columns are head, relation, tail."
        )
    return triples.long()
