"""Reranker training: pretraining on hidden training facts, then fine-tuning on validation."""

from collections.abc import Callable, Collection, Sequence
from copy import deepcopy
from math import ceil

import torch
from torch import Tensor

from tercet.graph.graph import create_empty_triples
from tercet.models.hybrid.ensemble import assign_folds
from tercet.models.hybrid.examples import RankingExamples, build_examples
from tercet.models.hybrid.features import FeatureExtractor
from tercet.models.hybrid.optimization import fit_reranker, standardize_features
from tercet.models.hybrid.reranker import Reranker
from tercet.rules.adjacency import AdjacencyIndex, build_adjacency_index
from tercet.rules.language import Rules

MAX_QUERIES = 40_000  # limits the validation examples and the hidden examples separately
MEMBER_COUNT = 4
INDUCTIVE_EPOCHS = 0.5  # on the hidden examples, after pretraining
_HIDDEN_FRACTION, _MAX_FOLDS = 0.1, 6
_PROGRESS_DESCRIPTION = "Training the reranker"


def get_fold_size(fact_count: int) -> int:
    return min(ceil(_HIDDEN_FRACTION * fact_count), MAX_QUERIES // 2)


def count_folds(fact_count: int) -> int:
    """Return the number of folds for about MAX_QUERIES queries, at 1.5 distinct ones per fact."""
    return min(_MAX_FOLDS, fact_count, ceil(MAX_QUERIES / (1.5 * get_fold_size(fact_count))))


def get_hidden_epochs(query_count: int) -> float:
    return min(max(MAX_QUERIES / query_count, 4), 10)


def get_validation_epochs(has_negatives: bool) -> float:
    return 4 if has_negatives else 2.5


def gather_hidden_examples(
    training_facts: Tensor,
    extractor: FeatureExtractor,
    find_rules: Callable[[AdjacencyIndex], Rules],
    limit_queries: Callable[[int, int], int],
    seed: int,
) -> RankingExamples | None:
    """Build examples from one fold of `training_facts` at a time, with features from the others.

    The embedding was trained on every fold, so its features are omitted. Before each fold,
    `limit_queries(fold_index, query_count)` returns how many of its queries to use; zero stops.
    """
    facts, parts = training_facts.unique(dim=0), list[RankingExamples]()
    order = torch.randperm(len(facts), generator=torch.Generator().manual_seed(seed))
    folds = order.split(get_fold_size(len(facts)))[: count_folds(len(facts))]
    for index, fold in enumerate(folds):
        query_count = min(MAX_QUERIES - sum(map(len, parts)), 2 * len(fold))
        if not query_count or not (query_count := limit_queries(index, query_count)):
            break
        is_visible = torch.ones(len(facts), dtype=torch.bool)
        is_visible[fold] = len(facts) == 1  # the graph must not become empty
        fold_extractor = _rebuild_extractor(extractor, facts[is_visible], find_rules)
        description = f"Describing hidden facts, fold {index + 1} of {len(folds)}"
        parts.append(
            build_examples(
                fold_extractor, facts[fold], create_empty_triples(), query_count, seed, description
            )
        )
        del fold_extractor  # frees its buffers before the next fold is mined
    return RankingExamples.concatenate(parts) if parts else None


def _rebuild_extractor(
    extractor: FeatureExtractor, facts: Tensor, find_rules: Callable[[AdjacencyIndex], Rules]
) -> FeatureExtractor:
    """Return an extractor with the settings of `extractor`, for `facts` and without embedding."""
    relation_count = extractor.edges.directed_relation_count // 2
    edges = build_adjacency_index(facts, extractor.edges.entity_count, relation_count)
    structure = extractor.structure
    settings = extractor.top_k, extractor.seen_count, structure.walk_length
    return FeatureExtractor(find_rules(edges), edges, *settings, structure.declared_types)


def train_rerankers(
    members: Sequence[Reranker],
    inductive_reranker: Reranker,
    hidden_examples: RankingExamples | None,
    validation_examples: RankingExamples,
    masked_groups: Collection[str],
) -> None:
    """Pretrain one reranker, and fine-tune `inductive_reranker` and `members` from its weights.

    Without `hidden_examples` there is no pretraining, and all train on `validation_examples`.
    """
    pretrained = deepcopy(inductive_reranker)
    pretrained.mask_groups(masked_groups)
    if hidden_examples is not None:
        _train_on_all(pretrained, hidden_examples, get_hidden_epochs(len(hidden_examples)), 0.02)

    inductive_reranker.load_state_dict(pretrained.state_dict())
    inductive_reranker.mask_groups(["embedding", "constants"])  # these depend on entity ids
    if hidden_examples is None:
        _train_on_all(inductive_reranker, validation_examples, epochs=2, learning_rate=0.01)
    else:
        _train_on_all(inductive_reranker, hidden_examples, INDUCTIVE_EPOCHS, learning_rate=0.01)

    for member in members:
        member.load_state_dict(pretrained.state_dict())
    _train_members(members, validation_examples)


def _train_on_all(
    reranker: Reranker, examples: RankingExamples, epochs: float, learning_rate: float
) -> None:
    standardize_features(reranker, examples)
    indices = torch.arange(len(examples))
    fit_reranker(reranker, examples, indices, epochs, learning_rate, _PROGRESS_DESCRIPTION)


def _train_members(members: Sequence[Reranker], examples: RankingExamples) -> None:
    """Train member i on the `examples` outside fold i."""
    epochs = get_validation_epochs(bool(examples.labeled_negative_weights.any()))
    queries = examples.directed_relations.numpy(), examples.anchors.numpy()
    folds = torch.from_numpy(assign_folds(*queries, len(members)))
    for fold, member in enumerate(members):
        if len(indices := (folds != fold).nonzero()[:, 0]):
            standardize_features(member, examples)
            description = f"{_PROGRESS_DESCRIPTION}, {fold + 1} of {len(members)}"
            fit_reranker(member, examples, indices, epochs, 0.015, description)
