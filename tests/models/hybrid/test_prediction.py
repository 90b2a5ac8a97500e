"""Predictions of a trained hybrid, and the caches behind them."""

from copy import deepcopy

import numpy as np
import pytest
import torch

import tercet
from tercet.common.errors import TercetError
from tercet.graph.graph import Side
from tercet.models.hybrid.scorer import SCORER_NAMES
from tercet.models.symbolic.rule_only import RuleOnly
from tercet.serving.checkpoint import load_checkpoint
from tests.models.hybrid.support import FACTS, SPLITS, encode_triples
from tests.support import load_results, run_script


def test_evaluate_reproduces_the_test_metrics(hybrid_run, tmp_path):
    run_script("evaluate.py", f"checkpoint={hybrid_run.checkpoint}", f"hydra.run.dir={tmp_path}")
    expected = {key: value for key, value in hybrid_run.metrics.items() if key.startswith("test/")}
    assert load_results(tmp_path)["metrics"] == pytest.approx(expected, abs=1e-3)
    assert expected["test/mrr"] > 0.9


def test_predict_and_score_reproduce_the_tail_mrr(hybrid_run):
    predictor, test_facts, all_facts = hybrid_run.model, SPLITS["test"], set(FACTS)
    queries = [(head, relation, None) for head, relation, _ in test_facts]
    tables = predictor.predict_many(queries, 10**4, True, reasons=0).partition_by("query")
    ranks = []
    for fact, fact_score, table in zip(
        test_facts, predictor.score(test_facts), tables, strict=True
    ):
        triples = table.select("head", "relation", "tail").rows()
        scores = dict(zip(triples, table["score"], strict=True))
        self_loop = (*fact[:2], fact[0])  # evaluation ranks it, but `predict` omits it
        assert self_loop not in scores
        scores[self_loop] = predictor.score([self_loop])[0]
        assert len(scores) == len(predictor.entities)
        assert fact_score == pytest.approx(scores[fact], abs=1e-3)
        ranks.append(1 + sum(scores[triple] > scores[fact] for triple in scores.keys() - all_facts))
    mrr = np.mean(1 / np.array(ranks))
    assert mrr == pytest.approx(hybrid_run.metrics["test/tail/mrr"], abs=2e-3)
    assert mrr > 0.9


def test_every_answer_has_either_reasons_or_a_note(hybrid_run):
    answers = hybrid_run.model.predict(head="Ada_Cherry", relation="sister_of", top=10**4)
    reasons = [reason for answer in answers for reason in answer["reasons"]]
    cited_facts = {tuple(fact.values()) for reason in reasons for fact in reason["facts"]}
    assert cited_facts and cited_facts <= set(SPLITS["train"])
    assert all(bool(answer["reasons"]) != bool(answer["note"]) for answer in answers)
    assert "embeddings" in next(answer["note"] for answer in answers if answer["note"])


def test_inductive_reranker_predicts_facts_of_new_entities(hybrid_run):
    def rename_entities(facts):
        return [(f"new {head}", relation, f"new {tail}") for head, relation, tail in facts]

    predictor = tercet.load(hybrid_run.checkpoint, rename_entities(SPLITS["train"]))
    test_facts = [fact for fact in rename_entities(SPLITS["test"]) if fact[1].endswith("_of")]
    queries = [(head, relation, None) for head, relation, _ in test_facts]
    predictions = predictor.predict_many(queries, top=1).select("head", "relation", "tail").rows()
    all_facts = set(rename_entities(FACTS))
    assert np.mean([triple in all_facts for triple in predictions]) > 0.9
    assert predictor.judge(test_facts)["verdict"].mean() > 0.9


def test_last_checkpoint_cannot_predict(hybrid_run):
    last_checkpoint = hybrid_run.checkpoint.with_name("last.ckpt")
    with pytest.raises(TercetError, match=r"Use the run's best\.ckpt"):
        tercet.load(last_checkpoint).predict(head="Ada_Cherry", relation="sister_of")


def test_entities_and_relations_without_training_facts_get_finite_scores(model):
    graph = deepcopy(model.graph)
    graph.entities, graph.relations = [*graph.entities, "new"], [*graph.relations, "unknown"]
    extended_model = type(model)(graph, **model.options.model_dump())
    extended_model.rules, extended_model.members = model.rules, model.members
    extended_model.has_trained_rerankers.fill_(True)
    anchors = torch.tensor([len(graph.entities) - 1, 0])
    relations = torch.tensor([0, len(graph.relations) - 1])
    scores = extended_model.ranker()(anchors, relations, Side.HEAD)
    assert scores.isfinite().all()
    assert (scores.std(1) > 0.01).all()


def test_rule_scorer_is_built_once_and_is_not_stored(model, monkeypatch):
    triples = encode_triples(model.graph, SPLITS["valid"])
    expected_scores = RuleOnly.from_model(model).score_triples(triples)
    expected_keys = list(model.state_dict())
    model.scorer_index.fill_(SCORER_NAMES.index("rules"))
    model.score_triples(triples)
    monkeypatch.setattr(RuleOnly, "from_model", lambda _: pytest.fail("RuleOnly was rebuilt"))
    assert torch.equal(model.score_triples(triples), expected_scores)
    assert list(model.state_dict()) == expected_keys


@pytest.mark.parametrize("prefix", ["embedding.entities", "members", "walk_length", "scorer_index"])
def test_load_state_dict_updates_scores_and_keeps_the_rule_index(hybrid_run, model, prefix):
    reference_model = load_checkpoint(hybrid_run.checkpoint).model
    for key, tensor in reference_model.state_dict().items():
        if key.startswith(prefix) and tensor.is_floating_point():
            tensor.copy_(tensor.roll(1))
        elif key == prefix:
            tensor.fill_(2)
    triples = encode_triples(model.graph, SPLITS["valid"])
    previous_scores = model.score_triples(triples)
    engines = model.feature_extractor.paths.engine, model.rule_engine

    model.load_state_dict(reference_model.state_dict())
    scores = model.score_triples(triples)
    assert torch.equal(scores, reference_model.score_triples(triples))
    assert not torch.equal(scores, previous_scores)
    assert (model.feature_extractor.paths.engine, model.rule_engine) == engines
