"""Cross-fitting, on a random graph: any gain on its validation facts is memorization."""

import numpy as np
import pytest

from tercet.evaluation.link import LinkPrediction
from tercet.models.hybrid.ensemble import EnsembleScorer, assign_folds
from tercet.rules.language import encode_directed_relation
from tercet.serving.checkpoint import load_checkpoint
from tests.models.hybrid.support import encode_triples, train_hybrid
from tests.support import make_random_splits

RANDOM_SPLITS = make_random_splits(entities=40, facts=2400)


@pytest.fixture(scope="module")
def random_run(tmp_path_factory):
    return train_hybrid(tmp_path_factory.mktemp("random"), RANDOM_SPLITS, {"model.hidden": 256})


def test_cross_fitted_scores_come_from_the_member_of_each_fold(model):
    directed_relations, anchors = np.arange(24) % 6, np.arange(24)
    members = list(model.members)

    def score_queries(rerankers, cross_fitted=False):
        scorer = EnsembleScorer(model.feature_extractor, rerankers, cross_fitted)
        return scorer.score_queries(directed_relations, anchors, len(model.graph.entities))

    member_scores = np.stack([score_queries([member]) for member in members])
    folds = assign_folds(directed_relations, anchors, len(members))
    cross_fitted_scores, mean_scores = score_queries(members, True), score_queries(members)
    np.testing.assert_allclose(cross_fitted_scores, member_scores[folds, range(24)], atol=1e-4)
    np.testing.assert_allclose(mean_scores, member_scores.mean(0), atol=1e-4)
    assert np.abs(mean_scores - cross_fitted_scores).max() > 0.01
    # Untrained members also differ, by their random output bias, but have almost constant scores.
    assert member_scores.std(2).min() > 0.5


def test_members_memorize_only_the_queries_outside_their_fold(random_run):
    model = load_checkpoint(random_run.checkpoint).model
    facts = encode_triples(model.graph, RANDOM_SPLITS["valid"])
    heads, relations, _ = facts.numpy().T
    folds = assign_folds(encode_directed_relation(relations, 0), heads, len(model.members))
    scorers = [EnsembleScorer(model.feature_extractor, [member]) for member in model.members]
    scores = np.stack([scorer.score_triples(facts) for scorer in scorers])
    for fold in range(len(scorers)):
        mean_scores = scores[:, folds == fold].mean(1)
        assert mean_scores[fold] < np.delete(mean_scores, fold).mean() - 0.3


def test_validation_mrr_excludes_memorization(random_run):
    metrics = random_run.metrics
    assert metrics["val/mrr"] == pytest.approx(metrics["test/mrr"], abs=0.05)
    # Without cross-fitting, the same rerankers rank the validation facts clearly better.
    model = load_checkpoint(random_run.checkpoint).model
    model.graph.valid = encode_triples(model.graph, RANDOM_SPLITS["valid"])

    def evaluate_mrr(cross_fitted):
        model.cross_fitted = cross_fitted
        return LinkPrediction(model.graph, "valid").run(model).metrics["val/mrr"]

    assert evaluate_mrr(cross_fitted=False) > evaluate_mrr(cross_fitted=True) + 0.1
