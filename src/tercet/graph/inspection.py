"""Statistics of a graph, and the leaks and gaps in its splits that would distort metrics."""

from typing import Any

import torch
from torch import Tensor

from tercet.graph.graph import SPLITS, Graph
from tercet.graph.index import TripleIndex
from tercet.graph.schema import infer_schema
from tercet.kernels.keys import expand_ranges

# The fraction of a relation's facts that another relation must reverse to count as its inverse.
_INVERSE_FRACTION = 0.8
_LEAK_WARNING_FRACTION = 0.1  # of a split's facts, leaked by inverse relations
_INVERSE_SAMPLE_SIZE = 200_000
_MAX_LISTED_RELATIONS = 5


def inspect_graph(graph: Graph) -> dict[str, Any]:
    """Nested counts. If `graph` has types, also the result of `infer_schema` as "schema"."""
    degrees = graph.train[:, ::2].flatten().bincount().sort().values
    train_index = TripleIndex(graph.train, len(graph.entities), len(graph.relations))
    duplicates = {
        split: len(facts) - len(train_index.compute_keys(facts).unique())
        for split in SPLITS
        if len(facts := graph.get_facts(split))
    }
    return {
        "entities": len(graph.entities),
        "relations": len(graph.relations),
        "facts": {split: len(graph.get_facts(split)) for split in SPLITS},
        "labelled_negatives": {
            split: len(graph.get_labelled_negatives(split)) for split in SPLITS[1:]
        },
        "duplicates": duplicates,
        "degree": {
            "min": int(degrees[0]),
            "median": int(degrees[len(degrees) // 2]),
            "mean": round(float(degrees.double().mean()), 1),
            "max": int(degrees[-1]),
        },
        **_count_holdout_defects(graph, train_index),
        **({"schema": infer_schema(graph)} if graph.types else {}),
    }


def _count_holdout_defects(graph: Graph, train_index: TripleIndex) -> dict[str, dict[str, int]]:
    """Counts of unseen entities and leaked facts, for each held-out split that has facts."""
    train_entity_count = graph.count_entities_up_to_split("train")
    inverse_pair_keys = _find_inverse_pairs(graph)
    defects = {}
    for split in SPLITS[1:]:
        if not len(facts := graph.get_facts(split)):
            continue
        entity_ids = facts[:, ::2]
        is_unseen = entity_ids >= train_entity_count
        fact_indices, reverse_relations = _find_reversed_facts(graph, facts)
        pair_keys = facts[fact_indices, 1] * len(graph.relations) + reverse_relations
        is_inverse = torch.isin(pair_keys, inverse_pair_keys)
        negatives = graph.get_labelled_negatives(split)
        defects[split] = {
            "unseen_entities": len(entity_ids[is_unseen].unique()),
            "facts_with_unseen_entities": int(is_unseen.any(1).sum()),
            "facts_in_train": int(train_index.contains_triples(facts).sum()),
            "facts_reversed_in_train": len(fact_indices.unique()),
            "facts_leaked_by_inverse": len(fact_indices[is_inverse].unique()),
            "negatives_in_train": int(train_index.contains_triples(negatives).sum()),
        }
    return defects


def collect_warnings(graph: Graph, train_index: TripleIndex) -> list[str]:
    if graph.is_event_log:
        return []
    defects = _count_holdout_defects(graph, train_index)
    if inference := graph.inference:
        index = TripleIndex(inference.train, len(inference.entities), len(inference.relations))
        defects["test"] = _count_holdout_defects(inference, index)["test"]
    warnings = []
    for split, counts in defects.items():
        total = len((graph.test_graph if split == "test" else graph).get_facts(split))
        if count := counts["facts_in_train"]:
            warnings.append(f"{count:,} of {total:,} {split} facts leak: they are also in train.")
        if (count := counts["facts_leaked_by_inverse"]) > _LEAK_WARNING_FRACTION * total:
            warnings.append(
                f"{count:,} of {total:,} {split} facts leak: train has them reversed, "
                "under an inverse or symmetric relation."
            )
        if count := counts["facts_with_unseen_entities"]:
            warnings.append(
                f"{count:,} of {total:,} {split} facts have one of {counts['unseen_entities']:,} "
                "entities unseen in train. They are kept and ranked."
            )
    return warnings + _describe_untested_relations(graph)


def _describe_untested_relations(graph: Graph) -> list[str]:
    """A note for each held-out split that has no fact of some training relations."""
    notes = []
    for split in SPLITS[1:]:
        split_graph = graph.test_graph if split == "test" else graph
        if not len(facts := split_graph.get_facts(split)):
            continue
        train_counts, split_counts = (
            triples[:, 1].bincount(minlength=len(graph.relations))
            for triples in (split_graph.train, facts)
        )
        missing_ids = ((train_counts > 0) & (split_counts == 0)).nonzero()[:, 0].tolist()
        if missing_ids:
            listing = ", ".join(
                repr(graph.relations[i]) for i in missing_ids[:_MAX_LISTED_RELATIONS]
            )
            if len(missing_ids) > _MAX_LISTED_RELATIONS:
                listing += f" and {len(missing_ids) - _MAX_LISTED_RELATIONS:,} more"
            notes.append(
                f"{len(missing_ids):,} of {int((train_counts > 0).sum()):,} relations have no "
                f"{split} fact, so the {split} metrics do not measure them: {listing}."
            )
    return notes


def _find_reversed_facts(graph: Graph, facts: Tensor) -> tuple[Tensor, Tensor]:
    """Pairs of an index into `facts` [n, 3] and a relation s, where train has s(tail, head)."""
    entity_count, relation_count = len(graph.entities), len(graph.relations)
    heads, relations, tails = graph.train[torch.isin(graph.train[:, 0], facts[:, 2])].T
    train_keys = ((heads * entity_count + tails) * relation_count + relations).unique()
    first_keys = (facts[:, 2] * entity_count + facts[:, 0]) * relation_count
    ranges = torch.searchsorted(train_keys, torch.stack([first_keys, first_keys + relation_count]))
    fact_indices, key_indices = expand_ranges(*ranges)
    return fact_indices, train_keys[key_indices] % relation_count


def _find_inverse_pairs(graph: Graph) -> Tensor:
    """The keys r * R + s of the relation pairs where train has r(h, t) for most facts s(t, h)."""
    relation_count = len(graph.relations)
    sample = graph.train[:: max(1, len(graph.train) // _INVERSE_SAMPLE_SIZE)]
    sample = sample[sample[:, 0] != sample[:, 2]]
    fact_indices, reverse_relations = _find_reversed_facts(graph, sample)
    pair_keys = reverse_relations * relation_count + sample[fact_indices, 1]
    pair_keys, pair_counts = pair_keys.unique(return_counts=True)
    fact_counts = sample[:, 1].bincount(minlength=relation_count)
    return pair_keys[pair_counts >= _INVERSE_FRACTION * fact_counts[pair_keys % relation_count]]
