"""Batches of ground rules, sampled on the model's device with the same shapes at every step.

Shapes: a batch has G blocks of S ground rules, and A blocks of premises, one for each body atom of
each of the G blocks.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn

from tercet.graph.graph import Graph
from tercet.inject.groundings import concatenate_groundings, sample_groundings, select_groundings
from tercet.inject.settings import InjectSettings
from tercet.rules.grounding import Groundings
from tercet.rules.language import Rules
from tercet.training.batches import pack_blocks

_BLOCK_SIZES = (64, 32, 16)  # the first that reaches `_MIN_OCCUPANCY` is used, or else the last
_MIN_OCCUPANCY = 0.7  # the fraction of the blocks' rows that are not padding


class GroundRuleBatch(NamedTuple):
    """Blocks of ground rules, ordered by `RuleGroup`."""

    conclusions: Tensor  # [G, S, 3]
    premises: Tensor  # [A, S, 3]: ordered by block, then by position in the body
    weights: Tensor  # [G * S]: each ground rule's weight in the step's loss, zero for padding
    is_negated: Tensor  # [G * S]


class RuleGroup(NamedTuple):
    """The rules that have one label."""

    label: int
    body_length: int
    blocks_per_batch: int


class GroundRuleSampler(nn.Module):
    """Stores the groundings of `rules` in blocks, and samples blocks from each group of rules.

    `labels` has one integer per rule. Rules with the same label form a group, and must have bodies
    of the same length. With `one_rule_per_block`, a block never mixes rules. If `grounding_count`
    is 0, the sampler has no buffers and cannot sample.
    """

    # As in `GroundRuleBatch`, but for all stored blocks.
    conclusions: Tensor
    premises: Tensor
    weights: Tensor
    is_negated: Tensor
    premise_starts: Tensor  # by stored block: the index of its first premise block
    # The layout of a batch:
    group_starts: Tensor  # [G]: the first stored block of each block's group
    group_sizes: Tensor  # [G]: the number of stored blocks in that group
    premise_block_indices: Tensor  # [A]: the block that each premise block belongs to
    premise_positions: Tensor  # [A]: its position in the body

    def __init__(
        self,
        rules: Rules,
        labels: ndarray,
        graph: Graph,
        settings: InjectSettings,
        *,
        one_rule_per_block: bool,
        batch_size: int,
        seed: int,
    ) -> None:
        super().__init__()
        by_label = _group_by_label(sample_groundings(rules, graph, settings.ground, seed), labels)
        self.grounding_count = sum(len(groundings.rule_indices) for groundings in by_label.values())
        self.groups: list[RuleGroup] = []
        if not self.grounding_count:
            return
        group_blocks, occupancy = _pack_groups(list(by_label.values()), one_rule_per_block, seed)
        samples_per_fact = settings.share or min(self.grounding_count / len(graph.train), occupancy)
        # The target for the expected number of times that one batch samples a stored block.
        rate = samples_per_fact * batch_size / self.grounding_count
        stored_groups = []
        for (label, groundings), blocks in zip(by_label.items(), group_blocks, strict=True):
            blocks_per_batch = max(1, round(rate * len(blocks)))
            self.groups.append(RuleGroup(label, groundings.premises.shape[1], blocks_per_batch))
            # The scale corrects for the rounding of `blocks_per_batch`.
            scale = settings.weight * rate * len(blocks) / (blocks_per_batch * batch_size)
            stored_groups.append(_gather_blocks(rules, groundings, blocks, scale))
        columns = zip(*stored_groups, strict=True)
        buffers = dict(zip(GroundRuleBatch._fields, map(torch.cat, columns), strict=True))
        buffers |= _compute_layout(self.groups, [len(blocks) for blocks in group_blocks])
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor.contiguous(), persistent=False)

    @property
    def blocks_per_batch(self) -> int:
        return sum(group.blocks_per_batch for group in self.groups)

    def sample_batch(self) -> GroundRuleBatch:
        offsets = torch.randint_like(self.group_starts, 2**62) % self.group_sizes
        block_indices = self.group_starts + offsets
        premise_starts = self.premise_starts[block_indices[self.premise_block_indices]]
        return GroundRuleBatch(
            self.conclusions.index_select(0, block_indices),
            self.premises.index_select(0, premise_starts + self.premise_positions),
            self.weights.index_select(0, block_indices).view(-1),
            self.is_negated.index_select(0, block_indices).view(-1),
        )


def _group_by_label(chunks: list[Groundings], labels: ndarray) -> dict[int, Groundings]:
    """Return the groundings of each rule label, in ascending order of label."""
    by_label = defaultdict(list)
    for chunk in chunks:
        chunk_labels = labels[chunk.rule_indices.numpy()]
        for label in np.unique(chunk_labels).tolist():
            by_label[label].append(select_groundings(chunk, chunk_labels == label))
    return {label: concatenate_groundings(by_label[label]) for label in sorted(by_label)}


def _pack_groups(
    groups: list[Groundings], one_rule_per_block: bool, seed: int
) -> tuple[list[Tensor], float]:
    """Return each group's shuffled row indices [n, S], padded with -1, and their occupancy."""
    generator = np.random.default_rng(seed)
    grounding_count = sum(len(groundings.rule_indices) for groundings in groups)
    for block_size in _BLOCK_SIZES:
        group_blocks = []
        for groundings in groups:
            order = generator.permutation(len(groundings.rule_indices))
            rule_indices = groundings.rule_indices.numpy()[order]
            block_keys = rule_indices if one_rule_per_block else np.zeros_like(rule_indices)
            group_blocks.append(torch.from_numpy(pack_blocks(order, block_keys, block_size)))
        occupancy = grounding_count / sum(blocks.numel() for blocks in group_blocks)
        if occupancy >= _MIN_OCCUPANCY:
            break
    return group_blocks, occupancy


def _gather_blocks(
    rules: Rules, groundings: Groundings, blocks: Tensor, weight_scale: float
) -> GroundRuleBatch:
    """Gather the rows `blocks` [n, S] of `groundings`. The weights and flags keep that shape."""
    is_valid = blocks >= 0
    rows = torch.where(is_valid, blocks, blocks[:, :1])  # padding repeats the block's first row
    rule_indices = groundings.rule_indices[rows].numpy()
    return GroundRuleBatch(
        conclusions=groundings.conclusions[rows],
        premises=groundings.premises[rows].transpose(1, 2).flatten(0, 1),
        weights=torch.from_numpy(rules.weight[rule_indices]) * is_valid * weight_scale,
        is_negated=torch.from_numpy(rules.negated[rule_indices]),
    )


def _compute_layout(groups: list[RuleGroup], stored_block_counts: list[int]) -> dict[str, Tensor]:
    """Return the index buffers of `GroundRuleSampler`, by name."""
    group_sizes = torch.tensor(stored_block_counts)
    body_lengths = torch.tensor([group.body_length for group in groups])
    blocks_per_batch = torch.tensor([group.blocks_per_batch for group in groups])
    stored_lengths = body_lengths.repeat_interleave(group_sizes)
    batch_lengths = body_lengths.repeat_interleave(blocks_per_batch)
    has_premise = torch.arange(int(body_lengths.max())) < batch_lengths[:, None]
    premise_block_indices, premise_positions = torch.where(has_premise)
    return {
        "premise_starts": stored_lengths.cumsum(0) - stored_lengths,
        "group_starts": (group_sizes.cumsum(0) - group_sizes).repeat_interleave(blocks_per_batch),
        "group_sizes": group_sizes.repeat_interleave(blocks_per_batch),
        "premise_block_indices": premise_block_indices,
        "premise_positions": premise_positions,
    }
