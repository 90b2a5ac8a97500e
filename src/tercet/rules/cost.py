"""The cost of traversing rule bodies, estimated from degrees and counted in visited edges.

Every relation in this module is a directed relation.
"""

from itertools import pairwise

import numpy as np
from numpy import ndarray
from scipy.sparse import csr_array

from tercet.kernels import bits
from tercet.rules.adjacency import AdjacencyIndex
from tercet.rules.language import reverse_bodies


class CostModel:
    """Assumes that the fan-out of an atom depends only on the atom before it."""

    def __init__(self, edges: AdjacencyIndex) -> None:
        degrees = csr_array(
            (np.diff(edges.starts).astype(np.float64), edges.sources, edges.first_group),
            (edges.directed_relation_count, edges.entity_count),
        )
        self._degree_products = csr_array(degrees @ degrees.T)  # [directed relations] squared
        self._degree_products.sort_indices()
        self._edge_counts = edges.count_edges_by_relation()
        self._source_counts = edges.count_sources_by_relation()

    def estimate_costs(self, head: int, bodies: ndarray) -> ndarray:
        """[n]: the edges visited to walk each body [n, L] from 64 anchors, in both directions."""
        forward = self._estimate_tile_costs(head, bodies)
        return forward + self._estimate_tile_costs(head ^ 1, reverse_bodies(bodies))

    def estimate_grounding_counts(self, bodies: ndarray) -> ndarray:
        """[n]: the paths, partial ones included, that grounding each body [n, L] enumerates."""
        path_counts = self._edge_counts[bodies[:, 0]].astype(np.float64)
        totals = path_counts.copy()
        for previous_relations, relations in pairwise(bodies.T):
            path_counts *= self._get_fan_outs(previous_relations.clip(0), relations.clip(0)) * (
                relations >= 0
            )
            totals += path_counts
        return totals

    def _estimate_tile_costs(self, head: int, bodies: ndarray) -> ndarray:
        lengths = (bodies >= 0).sum(1)
        costs = np.zeros(len(bodies))
        path_counts = np.full(len(bodies), float(min(bits.LANES, self._source_counts[head])))
        previous_relations = np.full(len(bodies), head ^ 1)
        for depth in range(lengths.max(initial=0)):
            relations = bodies[:, depth].clip(0)
            path_counts *= self._get_fan_outs(previous_relations, relations) * (depth < lengths)
            # The walker merges the paths that share an entity before its second and its last atom,
            # so those atoms visit each edge at most once.
            is_merged = (depth < 2) | (depth == lengths - 1)
            np.minimum(path_counts, self._edge_counts[relations], out=path_counts, where=is_merged)
            costs += path_counts
            previous_relations = relations
        return costs

    def _get_fan_outs(self, previous_relations: ndarray, relations: ndarray) -> ndarray:
        """The mean number of `relations` edges from the target of a `previous_relations` edge."""
        products = self._degree_products[previous_relations ^ 1, relations]
        return products / self._edge_counts[previous_relations].clip(1)


def select_within_budget(gains: ndarray, costs: ndarray, budget: float) -> ndarray:
    """A mask [n] of the items with the most gain per unit of cost whose costs fit `budget`."""
    order = np.argsort(-gains / costs.clip(1e-12), kind="stable")
    is_selected = np.empty(len(order), bool)
    is_selected[order] = costs[order].cumsum() <= budget
    return is_selected
