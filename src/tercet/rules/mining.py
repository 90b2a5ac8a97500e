"""Mining closed rules and rules with constants from a set of facts."""

from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from tercet.common.settings import Settings
from tercet.kernels.threads import map_in_threads
from tercet.rules.adjacency import AdjacencyIndex
from tercet.rules.candidate_generation import MAX_SEARCH_LENGTH, sample_bodies
from tercet.rules.constants import mine_constant_rules
from tercet.rules.cost import CostModel, select_within_budget
from tercet.rules.counting import assign_measures, count_closed_rules, sample_both_directions
from tercet.rules.language import Rules, encode_directed_relation
from tercet.rules.walks import LONG_PATH_CAPACITY

# Budgets for the whole graph at `effort` = 1:
_SAMPLED_FACTS = 40_000
_CANDIDATE_BODIES = 60_000
_FIRST_TILE_EDGES = 5 * 10**8  # visited to walk every body from its first 64 anchors
_COUNTING_EDGES = 10**9  # visited to walk them from further anchors
_CONSTANT_RULES = 600_000
_PREDICATE_PAIRS = 10**9  # counted to find rules with constants

_MIN_FIRST_TILE_EDGES, _MIN_PREDICATE_PAIRS = 10**7, 10**8  # at any effort
_BEAM_WIDTH = 400
SHORT_LENGTH = 3  # bodies up to this length are generated before any longer one


class MiningSettings(Settings):
    length: int | None = Field(default=None, ge=0, le=MAX_SEARCH_LENGTH)
    constants: bool = True
    effort: PositiveFloat = 1.0
    seconds: PositiveFloat | None = None
    min_support: PositiveInt = 2
    min_precision: float = Field(default=0.001, ge=0, le=1)
    smoothing: NonNegativeFloat = 15.0
    query_cost: PositiveFloat = 100_000


class _Candidates(NamedTuple):
    rules: Rules
    gains: ndarray  # [rules]: the expected number of facts that a random walk by the body finds
    costs: ndarray  # [rules]: see `CostModel.estimate_costs`


def mine_rules(
    edges: AdjacencyIndex, settings: MiningSettings | None = None, seed: int = 0
) -> Rules:
    """Rules sorted by weight. Deterministic for a given `seed` unless `settings.seconds` is set."""
    settings = settings or MiningSettings()
    start_time, parts = perf_counter(), []
    if settings.constants:
        parts.append(_mine_constant_rules(edges, settings))
    if settings.length != 0:
        deadline = start_time + settings.seconds if settings.seconds else None
        parts.append(_mine_closed_rules(edges, settings, seed, deadline))
    rules = Rules.concatenate(parts).sort_by_weight()
    # The engine skips a rule on a side where its precision is 0.
    rules.precision[rules.precision < settings.min_precision] = 0
    return rules


def _mine_constant_rules(edges: AdjacencyIndex, settings: MiningSettings) -> Rules:
    head_count = int((np.diff(edges.starts) >= settings.min_support).sum())
    rule_budget = _CONSTANT_RULES * min(2, settings.effort)
    return mine_constant_rules(
        edges,
        min_support=settings.min_support,
        min_precision=settings.min_precision,
        rules_per_head=max(10, int(rule_budget / max(head_count, 1))),
        smoothing=settings.smoothing,
        max_pairs=max(_PREDICATE_PAIRS * settings.effort, _MIN_PREDICATE_PAIRS),
    )


def _mine_closed_rules(
    edges: AdjacencyIndex, settings: MiningSettings, seed: int, deadline: float | None
) -> Rules:
    """With a deadline, mine repeatedly, each time with the effort that should still fit."""
    effort, previous_count = 0.01 if deadline else settings.effort, -1
    while True:
        start_time = perf_counter()
        candidates = _generate_candidates(edges, settings, effort, seed)
        rules = _measure_candidates(edges, candidates, settings, effort, seed)
        now = perf_counter()
        growth = 0.8 * (deadline - now) / (now - start_time) if deadline else 0
        if growth < 1.5 or (len(rules) == previous_count and effort >= 1):
            return rules
        effort, previous_count = effort * (growth if growth < 15 else 6), len(rules)


def _generate_candidates(
    edges: AdjacencyIndex, settings: MiningSettings, effort: float, seed: int
) -> Rules:
    """The candidates with the most gain per unit of cost that `effort` allows measuring."""
    fact_counts = edges.count_edges_by_relation()[::2]
    efforts = effort * np.sqrt(fact_counts) / np.sqrt(fact_counts).sum()  # [relations]
    # The integer code of a body must fit in 62 bits.
    max_encodable_length = int(62 / np.log2(edges.directed_relation_count + 1))
    max_length = min(settings.length or MAX_SEARCH_LENGTH, max_encodable_length)
    cost_model = CostModel(edges)

    def generate_for_relation(relation: int) -> list[_Candidates]:
        sample_size = min(int(_SAMPLED_FACTS * efforts[relation]) + 20, fact_counts[relation])
        head = encode_directed_relation(relation)
        quota, previous_length, parts = int(_CANDIDATE_BODIES * efforts[relation]) + 20, 0, []
        for length in sorted({min(SHORT_LENGTH, max_length), max_length}):
            if not quota:
                break
            bodies, connected_counts, gains = sample_bodies(
                edges, relation, length, sample_size, _BEAM_WIDTH, seed
            )
            lengths = (bodies >= 0).sum(1)
            is_supported = connected_counts >= min(settings.min_support, 2)
            is_new = is_supported & (lengths > previous_length)
            order = np.lexsort((-gains, lengths > 1))
            indices = order[is_new[order]]
            costs = cost_model.estimate_costs(head, bodies[indices])
            fits_walker = (lengths[indices] <= SHORT_LENGTH) | (costs <= LONG_PATH_CAPACITY)
            indices, costs = indices[fits_walker][:quota], costs[fits_walker][:quota]
            rules = Rules.build(np.full(len(indices), head), bodies[indices])
            scaled_gains = gains[indices] * fact_counts[relation] / sample_size
            parts.append(_Candidates(rules, scaled_gains, costs))
            quota, previous_length = quota - len(indices), length
        return parts

    relations = np.flatnonzero(fact_counts).tolist()
    by_relation = map_in_threads(generate_for_relation, relations, "Searching for rules")
    parts = [part for relation_parts in by_relation for part in relation_parts]
    rules = Rules.concatenate([part.rules for part in parts])
    gains = np.concatenate([part.gains for part in parts])
    costs = np.concatenate([part.costs for part in parts])
    budget = max(_FIRST_TILE_EDGES * effort, _MIN_FIRST_TILE_EDGES)
    return rules[select_within_budget(gains, costs, budget) | (rules.lengths == 1)]


def _measure_candidates(
    edges: AdjacencyIndex, rules: Rules, settings: MiningSettings, effort: float, seed: int
) -> Rules:
    """The rules that reach `min_support` and `min_precision`, with their measures."""
    budget = _COUNTING_EDGES * effort / max(2 * len(rules), 1)
    sides = sample_both_directions(edges, rules, budget, seed)
    precision = np.stack(
        [
            side.true_counts / (side.true_counts + side.false_counts + settings.smoothing)
            for side in sides
        ],
        axis=1,
    )
    support = np.maximum(*(side.true_counts for side in sides))
    is_accepted = (support >= settings.min_support) & (precision.max(1) >= settings.min_precision)
    rules = replace(rules, precision=precision.astype(np.float32))[is_accepted]
    forward, backward = (side.select_rows(is_accepted) for side in sides)
    counts = count_closed_rules(edges, rules, forward, backward, budget / 4, seed)
    weights = counts.true_counts / (counts.conclusion_counts + settings.smoothing)
    return assign_measures(replace(rules, weight=weights.astype(np.float32)), edges, counts)
