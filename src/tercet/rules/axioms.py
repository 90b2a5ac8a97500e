"""IterE's pool of candidate axioms: all those that a few sampled facts of a relation support."""

from dataclasses import replace
from math import ceil

import numpy as np

from tercet.kernels.threads import map_in_threads
from tercet.rules.adjacency import AdjacencyIndex
from tercet.rules.candidate_generation import sample_bodies
from tercet.rules.counting import measure_rules
from tercet.rules.language import SELF, Rules, encode_directed_relation

_MIN_COVERAGE, _INCLUSION_PROBABILITY = 0.5, 0.95
_MAX_AXIOM_LENGTH = 2
_BEAM_WIDTH = 10_000  # edges followed from each end of a fact
_MEASUREMENT_BUDGET = 10**6  # visited edges per axiom


def compute_sample_size(fact_count: int) -> int:
    """The facts to sample to find an axiom of _MIN_COVERAGE with _INCLUSION_PROBABILITY."""
    exponent = 1 / (_MIN_COVERAGE * fact_count)
    return ceil(fact_count - fact_count * (1 - _INCLUSION_PROBABILITY) ** exponent)


def generate_axioms(edges: AdjacencyIndex, smoothing: float, seed: int = 0) -> Rules:
    """Reflexive axioms and closed rules of one or two atoms, weighted by smoothed confidence."""
    fact_counts = edges.count_edges_by_relation()[::2]

    def sample_closed_axioms(relation: int) -> Rules:
        fact_count = compute_sample_size(fact_counts[relation])
        bodies = sample_bodies(
            edges, relation, _MAX_AXIOM_LENGTH, fact_count, _BEAM_WIDTH, seed
        ).bodies
        return Rules.build(np.full(len(bodies), encode_directed_relation(relation)), bodies)

    closed_parts = map_in_threads(sample_closed_axioms, np.flatnonzero(fact_counts).tolist())
    axioms = Rules.concatenate([_find_reflexive_axioms(edges), *closed_parts])
    axioms = measure_rules(axioms, edges, _MEASUREMENT_BUDGET, seed)
    conclusion_counts = axioms.support / np.maximum(axioms.confidence, 1e-9)
    weights = axioms.support / np.maximum(conclusion_counts + smoothing, 1)
    return replace(axioms, weight=weights).sort_by_weight()


def _find_reflexive_axioms(edges: AdjacencyIndex) -> Rules:
    """r(X, X), with an empty body, for each relation that has a self-loop."""
    sources = np.repeat(np.arange(edges.entity_count), edges.count_edges_by_entity())
    heads = np.unique(edges.out_relations[sources == edges.out_targets] & ~1)
    return Rules.build(heads, [[]] * len(heads), answer=SELF)
