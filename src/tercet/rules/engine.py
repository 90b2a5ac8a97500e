"""Rule inference: the strongest rules that conclude each answer of a query."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, prod
from queue import Empty, SimpleQueue
from typing import NamedTuple

import numpy as np
from numpy import ndarray, uint64

from tercet.graph.graph import Side
from tercet.kernels import bits
from tercet.kernels.threads import map_in_threads
from tercet.rules import lookup, matching, walks
from tercet.rules.adjacency import AdjacencyIndex
from tercet.rules.batching import split_by_key
from tercet.rules.language import NONE, Rules
from tercet.rules.queries import UniqueQueries

# The layout of `RuleMatches.cells`.
MAX_RULES_PER_ANSWER = matching.MAX_RULES_PER_ANSWER
SUM_COLUMN, NEGATED_RULE_COLUMN = matching.SUM_COLUMN, matching.NEGATED_RULE_COLUMN
FIXED_POINT_SCALE = lookup.FIXED_POINT_SCALE

# The visited edges and conclusions after which a query's remaining rules are skipped. Closed rules
# and rules with constants each have this limit.
MAX_QUERY_COST = 10**8
_CELL_BYTES_PER_THREAD = 2**27
_CACHE_LINE_BYTES = 64


@dataclass
class RuleMatches:
    """The result for a tile of up to 64 queries (lanes). Valid only until the callback returns."""

    directed_relation: int  # of every query in the tile
    query_indices: ndarray  # [lanes]: indices into the arguments of `apply_rules`
    matched_lanes: ndarray  # [entities]: a bitset of the lanes in which a rule concludes the entity
    cells: ndarray  # [entities, lanes or more, CELL_SIZE]; uninitialized outside `matched_lanes`
    empty_cell: ndarray  # [CELL_SIZE]

    def get_cells(self, lanes: ndarray, entities: ndarray) -> ndarray:
        """[n, CELL_SIZE], with `empty_cell` where no rule concludes the entity."""
        is_matched = self.matched_lanes[entities] >> lanes.astype(uint64) & uint64(1)
        return np.where(is_matched[:, None], self.cells[entities, lanes], self.empty_cell)


class _Workspace(NamedTuple):
    walker: walks.Walker
    cells: ndarray


class RuleEngine:
    """Applies `rules` to queries on the facts in `edges`.

    Cells hold directed rule ids, which index `rule_indices` and `strength`. The last id is the
    padding of a cell, with the rule index NONE and the strength 0.
    """

    def __init__(self, rules: Rules, edges: AdjacencyIndex, totals: bool = False) -> None:
        """A cell's noisy-or sum is valid only with `totals`, which skips no rule and is slower."""
        self.rules, self.edges = rules, edges
        directed = lookup.list_directed_rules(rules)
        self.rule_indices = np.append(directed.rule_indices, NONE)
        self.strengths = np.append(directed.strengths, np.float32(0))
        self._lookup = lookup.build_lookup(rules, directed, edges, skip_weak_rules=not totals)
        self._empty_cell = np.full(matching.CELL_SIZE, len(directed.rule_indices), np.int32)
        self._empty_cell[matching.SUM_COLUMN] = 0
        lane_bytes = self._empty_cell.nbytes * edges.entity_count
        self._tile_size = int(np.clip(_CELL_BYTES_PER_THREAD // lane_bytes, 1, bits.LANES))
        self._idle_workspaces: SimpleQueue[_Workspace] = SimpleQueue()

    def apply_rules[Result](
        self,
        directed_relations: ndarray,
        anchors: ndarray,
        callback: Callable[[RuleMatches], Result],
        get_candidate_lanes: Callable[[ndarray], ndarray] | None = None,
        description: str | None = None,
    ) -> list[Result]:
        """Call `callback` on each tile of the queries, from several threads; return its results.

        `get_candidate_lanes` maps a tile's query indices to a bitset [entities] of the lanes in
        which each entity's cell is needed. By default all are. `description` labels a progress bar.
        """

        def process_tile(tile: ndarray) -> list[Result]:
            # Not recursive: a closure that refers to itself is a reference cycle, which would keep
            # the data of `callback` alive until the next garbage collection.
            results, pending_tiles = [], [tile]
            workspace = self._acquire_workspace()
            while pending_tiles:
                tile = pending_tiles.pop()
                lanes = get_candidate_lanes(tile) if get_candidate_lanes else None
                relation = int(directed_relations[tile[0]])
                if matches := self._match_tile(workspace, relation, tile, anchors[tile], lanes):
                    results.append(callback(matches))
                else:
                    pending_tiles += np.array_split(tile, 2)[::-1]
            self._idle_workspaces.put(workspace)
            return results

        tiles = self._split_into_tiles(directed_relations)
        results_by_tile = map_in_threads(process_tile, tiles, description)
        return [result for results in results_by_tile for result in results]

    def apply_to_triples(
        self,
        triples: ndarray,
        side: Side,
        callback: Callable[[RuleMatches, ndarray, ndarray, ndarray], None],
    ) -> None:
        """`apply_rules` for only the answers that `triples` have on `side`.

        After the matches, `callback` receives the fields of the tile's `TileTriples`.
        """
        queries = UniqueQueries(triples, side, self.edges.entity_count)

        def get_candidate_lanes(tile: ndarray) -> ndarray:
            _, lanes, answers = queries.get_triples(tile)
            candidate_lanes = np.zeros(self.edges.entity_count, uint64)
            np.bitwise_or.at(candidate_lanes, answers, uint64(1) << lanes.astype(uint64))
            return candidate_lanes

        self.apply_rules(
            queries.directed_relations,
            queries.anchors,
            lambda matches: callback(matches, *queries.get_triples(matches.query_indices)),
            get_candidate_lanes,
        )

    def _split_into_tiles(self, directed_relations: ndarray) -> list[ndarray]:
        """Query indices, with one directed relation per tile and the largest tiles first."""
        groups = split_by_key(directed_relations.argsort(kind="stable"), directed_relations)
        tiles = [
            tile
            for group in groups
            for tile in np.array_split(group, ceil(len(group) / self._tile_size))
        ]
        return sorted(tiles, key=len, reverse=True)

    def _acquire_workspace(self) -> _Workspace:
        try:
            return self._idle_workspaces.get_nowait()
        except Empty:
            shape = self.edges.entity_count, self._tile_size, matching.CELL_SIZE
            return _Workspace(walks.create_walker(self.edges), _allocate_aligned_cells(shape))

    def _match_tile(
        self,
        workspace: _Workspace,
        directed_relation: int,
        tile: ndarray,
        anchors: ndarray,
        candidate_lanes: ndarray | None,
    ) -> RuleMatches | None:
        """None if the tile exceeds MAX_QUERY_COST and must be split.

        Only a single query is ever truncated, so that its answers do not depend on other queries.
        """
        if candidate_lanes is None:
            candidate_lanes = np.full(self.edges.entity_count, ~uint64(0))
        matched_lanes, is_truncated = matching.match_rules(
            self.edges,
            workspace.walker,
            self._lookup,
            directed_relation,
            anchors.astype(np.int32),
            candidate_lanes,
            workspace.cells,
            MAX_QUERY_COST,
        )
        if is_truncated and len(tile) > 1:
            return None
        return RuleMatches(
            directed_relation, tile, matched_lanes, workspace.cells, self._empty_cell
        )


def _allocate_aligned_cells(shape: tuple[int, ...]) -> ndarray:
    """An uninitialized int32 array in which each cell occupies exactly one cache line."""
    buffer = np.empty(prod(shape) + matching.CELL_SIZE, np.int32)
    offset = -buffer.ctypes.data % _CACHE_LINE_BYTES // buffer.itemsize
    return buffer[offset : offset + prod(shape)].reshape(shape)
