"""Every model through a complete training run."""

import random
from collections import Counter
from itertools import permutations
from math import log1p

import pytest
import torch

import tercet
from tercet.config.composition import list_choices
from tercet.data.loading import load_graph
from tercet.data.settings import DataSettings
from tercet.evaluation.link import LinkPrediction
from tercet.graph.graph import Side
from tercet.graph.id_mapping import build_graph
from tercet.models import MODELS
from tercet.serving.checkpoint import load_checkpoint
from tests.support import decode_triples, make_frame, make_random_graph

TRAINABLE_MODELS = [name for name in list_choices("model") if MODELS[name].trainable]
# The first three cannot represent the family tree's relations. pair_mf has no embedding for most
# of its test pairs.
CLUSTER_MODELS = ["unstructured", "sme_linear", "slm", "pair_mf"]
FAMILY_TREE_MODELS = [name for name in TRAINABLE_MODELS if name not in CLUSTER_MODELS]


def make_cluster_splits(cluster_count=6, cluster_size=12):
    """Every pair within a cluster has the relations "knows" and "likes". Some "likes" are held out.

    "met" links random pairs, so a pair's occurrence in training does not imply "likes".
    """
    generator = random.Random(0)
    clusters = [[f"c{i}_e{j}" for j in range(cluster_size)] for i in range(cluster_count)]
    pairs = [pair for cluster in clusters for pair in permutations(cluster, 2)]
    generator.shuffle(pairs)
    all_pairs = list(permutations([entity for cluster in clusters for entity in cluster], 2))
    knows, likes = ([(h, relation, t) for h, t in pairs] for relation in ("knows", "likes"))
    met = [(h, "met", t) for h, t in generator.sample(all_pairs, len(pairs))]
    splits = {"train": knows + met + likes[100:], "valid": likes[:50], "test": likes[50:100]}
    return {split: make_frame(triples) for split, triples in splits.items()}


def assert_training_improves_mrr(run, graph):
    """Compare the trained weights, without any rules or reranker, with untrained ones."""
    trained = load_checkpoint(run.checkpoint).model.core
    assert trained.graph.train.equal(graph.train)
    torch.manual_seed(0)
    untrained = type(trained)(graph, **trained.options.model_dump())
    trained_mrr, untrained_mrr = (
        LinkPrediction(graph, "test").run(model).metrics["test/mrr"]
        for model in (trained, untrained)
    )
    assert trained_mrr > untrained_mrr + 0.15


def assert_predict_and_score_agree(predictor, relation):
    answer, *_ = predictor.predict(head=predictor.entities[0], relation=relation)
    triple = answer["head"], answer["relation"], answer["tail"]
    assert predictor.score([triple]) == pytest.approx([answer["score"]], abs=5e-3)


@pytest.fixture(scope="module")
def frequency_metrics(tmp_path_factory):
    return tercet.train("demo", "frequency", output=tmp_path_factory.mktemp("frequency")).metrics


@pytest.mark.parametrize("name", FAMILY_TREE_MODELS)
def test_default_settings_learn_the_family_tree(name, frequency_metrics, tmp_path):
    run = tercet.train("demo", name, output=tmp_path, trainer={"max_epochs": 15})
    assert_training_improves_mrr(run, load_graph(DataSettings(name="demo")))
    assert run.metrics["test/hits@10"] > frequency_metrics["test/hits@10"] + 0.3
    assert_predict_and_score_agree(run.model, "lives_in")


@pytest.mark.parametrize("name", CLUSTER_MODELS)
def test_default_settings_learn_clusters(name, tmp_path):
    splits = make_cluster_splits()
    run = tercet.train(splits, name, output=tmp_path, trainer={"max_epochs": 15})
    assert_training_improves_mrr(run, build_graph(splits))
    assert_predict_and_score_agree(run.model, "likes")


def test_frequency_scores_are_log_counts_of_training_slots():
    graph = make_random_graph()
    model = MODELS["frequency"](graph)
    training_facts, test_facts = (decode_triples(graph, ids) for ids in (graph.train, graph.test))
    for side in Side:
        counts = Counter((fact[1], fact[side.answer_column]) for fact in training_facts)
        scores = model.ranker()(graph.test[:, side.anchor_column], graph.test[:, 1], side)
        for row, (_, relation, _) in zip(scores, test_facts, strict=True):
            expected = [log1p(counts[relation, entity]) for entity in graph.entities]
            assert row.tolist() == pytest.approx(expected)
    tail_counts = Counter((relation, tail) for _, relation, tail in training_facts)
    expected = [log1p(tail_counts[relation, tail]) for _, relation, tail in test_facts]
    assert model.score_triples(graph.test).tolist() == pytest.approx(expected)
