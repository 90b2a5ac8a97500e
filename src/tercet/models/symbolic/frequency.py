"""The frequency baseline, which has no trainable parameters."""

from typing import Any

import torch
from torch import Tensor

from tercet.evaluation.task import Ranker
from tercet.graph.graph import Graph, Side
from tercet.graph.index import TripleIndex
from tercet.kernels.keys import expand_ranges
from tercet.kernels.transfer import move_to_device, move_to_host
from tercet.models.base import Model


class Frequency(Model, name="frequency"):
    """The frequency baseline: `s = log(1 + count)`. It has no options.

    `count` is the number of training triples that have the candidate in the query's slot, where a
    slot is a relation and a side. The logarithm changes no rank and suits calibration.
    """

    # A sparse matrix [2 R, E] of scores in CSR format. A slot's index is side * R + relation.
    slot_starts: Tensor
    entity_ids: Tensor
    scores: Tensor

    def __init__(self, graph: Graph, **options: Any) -> None:
        super().__init__(graph, **options)
        index = TripleIndex(graph.train, len(graph.entities), len(graph.relations))
        slot_starts, entity_ids, counts = index.list_slot_entities()
        self.register_buffer("slot_starts", slot_starts, persistent=False)
        self.register_buffer("entity_ids", entity_ids, persistent=False)
        self.register_buffer("scores", counts.log1p(), persistent=False)

    def score_triples(self, triples: Tensor) -> Tensor:
        entity_count = len(self.graph.entities)
        slots = torch.repeat_interleave(self.slot_starts.diff(), output_size=len(self.entity_ids))
        sorted_keys = slots * entity_count + self.entity_ids
        _, relations, tails = triples.unbind(1)
        query_keys = relations * entity_count + tails
        indices = torch.searchsorted(sorted_keys, query_keys).clamp_max(len(sorted_keys) - 1)
        has_count = (sorted_keys[indices] == query_keys) & (tails >= 0)
        return self.scores[indices] * has_count

    def ranker(self, entities: int | None = None) -> Ranker:
        slot_starts = self.slot_starts.cpu()

        def score_candidates(anchors: Tensor, relations: Tensor, side: Side) -> Tensor:
            query_slots = move_to_host(relations) + side * len(self.graph.relations)
            slots, query_rows = query_slots.unique(return_inverse=True)
            entry_rows, entry_indices = expand_ranges(slot_starts[slots], slot_starts[slots + 1])
            query_rows, entry_rows, entry_indices = (
                move_to_device(indices, self.scores.device)
                for indices in (query_rows, entry_rows, entry_indices)
            )
            slot_scores = self.scores.new_zeros(len(slots), entities or len(self.graph.entities))
            slot_scores[entry_rows, self.entity_ids[entry_indices]] = self.scores[entry_indices]
            return slot_scores.index_select(0, query_rows)

        return score_candidates
