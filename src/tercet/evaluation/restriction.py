"""Restricts link prediction to chosen relations, or to a list or type of candidates."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from tercet.common.errors import TercetError, build_unknown_name_error
from tercet.common.fingerprints import compute_digest
from tercet.common.settings import Settings
from tercet.graph.graph import Graph, Side
from tercet.readers import ReaderContext, Source


class RestrictionSettings(Settings):
    """The options of the config's `evaluation` section that restrict ranking."""

    model_config = Settings.model_config | {"coerce_numbers_to_str": True}

    relations: list[str] | None = None
    candidates: list[str] | None = None
    candidates_path: str | None = None
    candidate_type: str | None = None


@dataclass
class RankingRestriction:
    """A query is ranked if its relation is selected and its answer is a candidate."""

    relation_mask: Tensor  # [R]
    candidate_mask: Tensor  # [E]
    protocol: dict[str, object]  # the entries that describe it in results.json

    def find_ranked_queries(self, facts: Tensor) -> Tensor:
        """Mask [2, n] of the queries of `facts` [n, 3], by side."""
        is_candidate = [self.candidate_mask[facts[:, side.answer_column]] for side in Side]
        return torch.stack(is_candidate) & self.relation_mask[facts[:, 1]]


def build_restriction(graph: Graph, settings: RestrictionSettings) -> RankingRestriction | None:
    """Resolve the ids, labels and types in `settings`. None means that nothing is restricted."""
    protocol: dict[str, object] = {}
    relation_mask = torch.ones(len(graph.relations), dtype=torch.bool)
    candidate_mask = torch.ones(len(graph.entities), dtype=torch.bool)
    if settings.relations is not None:
        relation_mask = _mask_names(
            settings.relations, graph.relations, graph.relation_labels, "relation"
        )
        protocol["relations"] = _list_masked_names(graph.relations, relation_mask)
    if (names := _read_candidate_names(settings)) is not None:
        candidate_mask &= _mask_names(names, graph.entities, graph.labels, "entity")
    if settings.candidate_type is not None:
        candidate_mask &= _mask_type(graph, settings.candidate_type)
    if names is not None or settings.candidate_type is not None:
        candidates = _list_masked_names(graph.entities, candidate_mask)
        source = "listed entities" if names is not None else "entities"
        of_type = f" of type {settings.candidate_type}" if settings.candidate_type else ""
        protocol |= {
            "candidates": f"{len(candidates):,} {source}{of_type}",
            "candidates_digest": compute_digest(candidates),
            "sides": "those whose answer is a candidate",
        }
    return RankingRestriction(relation_mask, candidate_mask, protocol) if protocol else None


def _read_candidate_names(settings: RestrictionSettings) -> list[str] | None:
    if settings.candidates_path is None:
        return settings.candidates
    lines = Source(Path(settings.candidates_path).expanduser()).read_lines(ReaderContext())
    return [*(settings.candidates or ()), *lines["text"].str.strip_chars()]


def _mask_names(names: list[str], ids: list[str], labels: list[str] | None, kind: str) -> Tensor:
    """Mask [len(ids)] of the entries whose id is in `names`, or whose label is a non-id name."""
    requested_labels = set(names).difference(ids)
    for name in sorted(requested_labels.difference(labels or ())):
        raise build_unknown_name_error(kind, name, ids)
    requested_ids = set(names)
    return torch.tensor(
        [
            name in requested_ids or (labels is not None and labels[index] in requested_labels)
            for index, name in enumerate(ids)
        ]
    )


def _mask_type(graph: Graph, entity_type: str) -> Tensor:
    if graph.types is None:
        raise TercetError("evaluation.candidate_type needs entity types: set data.nodes=FILE.")
    mask = torch.tensor([entity_type in types for types in graph.types])
    if not mask.any():
        all_types = {name for types in graph.types for name in types}
        raise build_unknown_name_error("type", entity_type, all_types)
    return mask


def _list_masked_names(names: list[str], mask: Tensor) -> list[str]:
    return sorted(names[index] for index in mask.nonzero()[:, 0].tolist())
