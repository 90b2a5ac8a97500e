"""Link prediction: the rank of each fact's head and tail among all entities."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tercet.common.errors import TercetError
from tercet.evaluation.restriction import RankingRestriction
from tercet.evaluation.task import Report, Scorer, Task, sample_rows
from tercet.graph.graph import Graph, Side
from tercet.graph.index import TripleIndex
from tercet.kernels import ranks
from tercet.kernels.transfer import move_to_device

_MAX_CPU_QUERIES, _MAX_GPU_QUERIES = 512, 8192  # per tile; larger tiles are not faster
_COUNT_COLUMNS = 5  # of `ranks.count_competing_scores`


@dataclass
class QueryTile:
    """Distinct queries on one side, ordered by relation, and the triples that answer them."""

    side: Side
    anchors: Tensor  # [Q]
    relations: Tensor  # [Q]
    triple_indices: Tensor  # [n]
    query_indices: Tensor  # [n]: the query in this tile that each of those triples answers


def compute_tile_size(entity_count: int, memory_mb: float, on_gpu: bool = False) -> int:
    """The number of queries whose scores [Q, entity_count] are computed at a time."""
    # A large tile's memory is often not reused, and page faults cost as much as the scores.
    cpu_limit = _MAX_CPU_QUERIES // 2 if entity_count > 2**14 else _MAX_CPU_QUERIES
    limit = _MAX_GPU_QUERIES if on_gpu else cpu_limit
    return max(1, min(limit, int(memory_mb * 2**20) // (4 * entity_count)))


def build_query_tiles(
    triples: Tensor, side: Side, entity_count: int, tile_size: int
) -> list[QueryTile]:
    """Group `triples` [n, 3] by their query on `side`, so that each query is scored once."""
    keys, order = (triples[:, 1] * entity_count + triples[:, side.anchor_column]).sort()
    query_keys, query_indices = keys.unique_consecutive(return_inverse=True)
    tiles = []
    for start in range(0, len(query_keys), tile_size):
        stop = start + tile_size
        rows = slice(*torch.searchsorted(query_indices, torch.tensor([start, stop])).tolist())
        tile_keys = query_keys[start:stop]
        anchors, relations = tile_keys % entity_count, tile_keys // entity_count
        tiles.append(QueryTile(side, anchors, relations, order[rows], query_indices[rows] - start))
    return tiles


class LinkPrediction(Task):
    """Ranks the facts of `split` on both sides.

    Candidates and the filter come from `split` and the splits before it, so validation ranks do
    not depend on the test split.

    Args:
        memory_mb: The limit for the scores of one tile.
        sample: If set, only a fixed sample of this many facts is ranked.
        restriction: If set, it selects the queries and the candidates.
        other_facts: Facts [m, 3] outside `graph`'s splits that are also filtered.
    """

    def __init__(
        self,
        graph: Graph,
        split: str,
        memory_mb: float = 64,
        sample: int | None = None,
        selecting: bool = False,
        on_gpu: bool = False,
        restriction: RankingRestriction | None = None,
        other_facts: Tensor | None = None,
    ) -> None:
        facts = sample_rows(_select_facts(graph, split, restriction), sample)
        counts = torch.zeros(len(Side), len(facts), _COUNT_COLUMNS, dtype=torch.int64)
        super().__init__(counts, split, graph.relations, selecting)
        entity_count = graph.count_entities_up_to_split(split)
        known_facts = graph.get_facts_up_to_split(split)
        if other_facts is not None:
            known_facts, entity_count = torch.cat([known_facts, other_facts]), len(graph.entities)
        index = TripleIndex(known_facts, entity_count, len(graph.relations))
        self.restriction = restriction
        self.facts, self.entity_count, self.known_facts = facts, entity_count, index
        self.subset_masks = {
            name: torch.isin(index.compute_keys(facts), index.compute_keys(subset))
            for name, subset in graph.test_parts.items()
            if split == "test"
        }
        tile_size = compute_tile_size(entity_count, memory_mb, on_gpu)
        self.tiles = [
            tile
            for side in Side
            for tile in build_query_tiles(facts, side, entity_count, tile_size)
        ]
        self.part_count = len(self.tiles)

    def start_evaluation(self, scorer: Scorer) -> None:
        super().start_evaluation(scorer)
        self.ranker = scorer.ranker(self.entity_count)

    def update(self, part_index: int) -> None:
        tile = self.tiles[part_index]
        answers = self.facts[tile.triple_indices, tile.side.answer_column]
        known_answers = self.known_facts.find_answers(tile.anchors, tile.relations, tile.side)
        anchors, relations, fact_indices = self._move_to_device(
            tile.anchors, tile.relations, tile.triple_indices
        )
        answer_lists = self._move_to_device(tile.query_indices, answers, *known_answers)
        scores = self.ranker(anchors, relations, tile.side)
        if self.restriction:
            is_excluded = ~self.restriction.candidate_mask[: self.entity_count].to(self.device)
            # Subtracting first keeps a NaN or infinite score detectable.
            scores = scores.where(~is_excluded, scores - scores + torch.finfo(scores.dtype).min)
        self.outcomes[tile.side, fact_indices] = ranks.count_competing_scores(scores, *answer_lists)

    def _move_to_device(self, *tensors: Tensor) -> list[Tensor]:
        return [move_to_device(tensor, self.device) for tensor in tensors]

    def compute(self) -> dict[str, Report]:
        counts = self.outcomes.cpu().double()  # [side, fact, column]
        if counts[..., ranks.NOT_FINITE].any():
            raise self.build_not_finite_error()
        if self.restriction:  # the means below skip NaN
            counts[~self.restriction.find_ranked_queries(self.facts)] = torch.nan
        optimistic_ranks = counts[..., ranks.BETTER] + 1
        filtered_ranks = optimistic_ranks + counts[..., ranks.TIED] / 2
        ranks_by_variant = {
            "": filtered_ranks,
            "tail/": filtered_ranks[Side.TAIL],
            "head/": filtered_ranks[Side.HEAD],
            "raw/": counts[..., ranks.RAW_BETTER] + 1 + counts[..., ranks.RAW_TIED] / 2,
            "optimistic/": optimistic_ranks,
        }
        for name, mask in self.subset_masks.items():
            if mask.any():
                ranks_by_variant[f"{name}/"] = filtered_ranks[:, mask]
        report = Report()
        for variant, variant_ranks in ranks_by_variant.items():
            if variant_ranks.isnan().all():
                continue
            for name, terms in compute_metric_terms(variant_ranks).items():
                report.metrics[f"{self.prefix}/{variant}{name}"] = float(terms.nanmean())
        is_tied = (filtered_ranks > optimistic_ranks)[~filtered_ranks.isnan()]
        report.metrics[f"{self.prefix}/tie_share"] = float(is_tied.double().mean())
        # The two queries of a fact are strongly correlated, so an example is a fact.
        terms_by_metric = {
            f"{self.prefix}/{name}": terms.nanmean(0)
            for name, terms in compute_metric_terms(filtered_ranks).items()
        }
        report.outcomes = {name: terms.numpy() for name, terms in terms_by_metric.items()}
        report.per_relation = self._average_by_relation(terms_by_metric)
        return {"report": report}

    def _average_by_relation(
        self, terms_by_metric: dict[str, Tensor]
    ) -> dict[str, dict[str, float]]:
        relations, groups, sizes = self.facts[:, 1].unique(return_inverse=True, return_counts=True)
        columns = {
            name: (groups.bincount(terms) / sizes).tolist()
            for name, terms in terms_by_metric.items()
        }
        columns[f"{self.prefix}/facts"] = sizes.tolist()
        return {
            self.relations[relation]: {name: column[index] for name, column in columns.items()}
            for index, relation in enumerate(relations.tolist())
        }


def _select_facts(graph: Graph, split: str, restriction: RankingRestriction | None) -> Tensor:
    facts = graph.get_facts(split)
    if restriction and not len(facts := facts[restriction.find_ranked_queries(facts).any(0)]):
        raise TercetError(
            f"No {split} fact has one of evaluation.relations and an answer among the candidates."
        )
    return facts


def compute_metric_terms(answer_ranks: Tensor) -> dict[str, Tensor]:
    """For each metric, the terms whose mean it is. A rank of NaN gives terms of NaN."""
    is_missing = answer_ranks.isnan()
    hits = {
        f"hits@{k}": (answer_ranks <= k).double().masked_fill(is_missing, torch.nan)
        for k in (1, 3, 10)
    }
    return {"mrr": 1 / answer_ranks, "mr": answer_ranks} | hits
