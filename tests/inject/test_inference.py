"""`pre`, `post` and `iterative` against brute force."""

from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch

from tercet.evaluation.link import LinkPrediction
from tercet.graph.graph import Graph, Side
from tercet.graph.sparsity import find_sparse_entities
from tercet.inject import InjectSettings, attach_injection
from tercet.inject.fusion import POWERS, RELATIVE_BOOSTS, estimate_score_scale
from tercet.inject.operators import classify_axioms, score_axioms
from tercet.models import MODELS
from tercet.rules.axioms import compute_sample_size, generate_axioms
from tercet.rules.counting import measure_rules
from tercet.rules.grounding import index_training_facts
from tercet.rules.language import SELF, Rules
from tercet.training.losses import Loss
from tercet.training.negatives import NegativeSettings
from tests import naive
from tests.inject.test_ground_rules import PATH_RULES
from tests.models.test_formulas import (
    BATCH_SIZE,
    EMBEDDING_MODELS,
    GRAPH,
    TRAINING_FACTS,
    build_model,
    for_each_device_type,
    list_candidate_triples,
)
from tests.rules import brute
from tests.support import make_epoch_loader

HEADS = [0, 2, 4]
BODIES = [list(body) for length in (1, 2) for body in product(range(6), repeat=length)]
AXIOMS = Rules.concatenate(
    [
        Rules.build(HEADS, [[]] * 3, answer=SELF),
        *(Rules.build([head] * 41, [body for body in BODIES if body != [head]]) for head in HEADS),
    ]
)


def prepare_injection(model, rules, **settings):
    attach_injection(model, InjectSettings(**settings))
    model.rules = model.injection.filter_rules(model, rules)
    model.injection.prepare_training(model, BATCH_SIZE, seed=0)
    return model.injection


def infer_conclusions(rules, index):
    return brute.find_conclusions(rules, index, TRAINING_FACTS)


def iterate_weighted_triples(triples, weights):
    return zip(map(tuple, triples.view(-1, 3).tolist()), weights.tolist(), strict=True)


def test_pre_weights_each_inferred_triple_by_its_best_rule():
    model, _ = build_model("distmult", {})
    method = prepare_injection(model, PATH_RULES[:3], name="pre", min_weight=0.7, weight=0.5)
    expected = {
        conclusion: 0.5 * PATH_RULES.weight[index]
        for index in (1, 0)
        for conclusion in infer_conclusions(PATH_RULES, index)
    }
    expected |= dict.fromkeys(TRAINING_FACTS, 1)
    epoch_weights = Counter()
    options = {"by_relation": True, "get_inferred_triples": lambda: method.get_epoch_triples(model)}
    for batches in make_epoch_loader(GRAPH, NegativeSettings(side="tail"), BATCH_SIZE, **options):
        for batch in batches:
            columns = batch.anchors, batch.relations.expand_as(batch.anchors), batch.answers
            for triple, weight in iterate_weighted_triples(torch.stack(columns, -1), batch.weights):
                epoch_weights[triple] += BATCH_SIZE * weight
    assert dict(epoch_weights) == pytest.approx(expected)


def test_pre_mines_again_with_inferred_triples_as_facts():
    model, _ = build_model("distmult", {})
    method = prepare_injection(model, PATH_RULES[:1], name="pre", mine_again=2)
    mining_inputs = []

    def mine_rules(graph):
        mining_inputs.append(set(map(tuple, graph.train.tolist())))
        return PATH_RULES[:2]

    rules = method.mine_additional_rules(model, PATH_RULES[:1], mine_rules)
    first, second = (infer_conclusions(PATH_RULES, index) for index in (0, 1))
    assert mining_inputs == [TRAINING_FACTS | first, TRAINING_FACTS | first | second]
    assert len(rules) == 2
    assert brute.get_measures(rules, 1) == pytest.approx(
        brute.compute_measures(rules, 1, TRAINING_FACTS)
    )


def test_choose_rules_drops_rules_over_the_conclusion_budget():
    model, _ = build_model("distmult", {})
    support, confidence = np.array([10, 50_000, 50_000]), np.full(3, 0.4)
    rules = replace(PATH_RULES[:3], support=support, confidence=confidence)
    prepare_injection(model, rules, name="pre")
    assert model.rules.head.tolist() == [0, 2]


@for_each_device_type
@pytest.mark.parametrize("name", ["complex", "transr"])
def test_post_adds_evidence_from_facts_and_predicted_premises(name, device_type):
    model, weights = build_model(name, {"reciprocal": True})
    model.loss = Loss(name="logistic", margin=4.0 if name == "transr" else 0.0)
    rules = Rules.build([0, 2, 4], [[3], [0, 4], [0]], weight=[0.8, 0.6, 0.9], negated=[0, 0, 1])
    method = prepare_injection(model, rules, name="post", boost=3, power=0.5, predicted=0.25)
    method.fit_fusion(model, None, "")
    scorer = model.to(device_type).scorer
    conclusions = [infer_conclusions(rules, index) for index in range(3)]

    def compute_evidence(triple, has_predicted_premise):
        positive_evidence = max(
            0.8 * (triple in conclusions[0]),
            0.6 * (triple in conclusions[1]),
            0.25 * 0.8 * (triple[1] == 0 and has_predicted_premise),
        )
        return positive_evidence - 0.9 * (triple in conclusions[2])

    facts = GRAPH.test.to(device_type)
    for side in Side:
        triples = list_candidate_triples(GRAPH.test, side)
        premises = triples.flip(1)  # of rule 0, which is r0(X, Y) <= r1(Y, X)
        premises[:, 1] = 1
        premise_scores = naive.compute_scores(model, weights, premises, side is Side.TAIL)
        is_predicted = premise_scores + model.loss.margin > 0
        assert 0 < is_predicted.sum() < len(is_predicted)
        rows = zip(map(tuple, triples.tolist()), is_predicted.tolist(), strict=True)
        evidence = torch.tensor([compute_evidence(*row) for row in rows])
        expected = naive.compute_scores(model, weights, triples, side is Side.HEAD).float()
        expected += 3 * evidence.sign() * evidence.abs().sqrt()
        scores = scorer.ranker()(facts[:, side.anchor_column], facts[:, 1], side).flatten()
        torch.testing.assert_close(scores.cpu(), expected, atol=2e-3, rtol=1e-4)
        if side is Side.TAIL:
            scores = scorer.score_triples(triples.to(device_type))
            torch.testing.assert_close(scores.cpu(), expected, atol=2e-3, rtol=1e-4)


def test_fit_fusion_maximizes_validation_mrr():
    def create_task():
        return LinkPrediction(GRAPH, "valid", 3e-4, selecting=True)

    model, _ = build_model("complex", {})
    rules = measure_rules(PATH_RULES, index_training_facts(GRAPH))
    method = prepare_injection(model, rules, name="post", predicted=0.25)
    method.fit_fusion(model, create_task, "select/mrr")
    fitted_mrr, grid_mrrs = create_task().run(model.scorer).metrics["select/mrr"], set()
    for factor, power in product(RELATIVE_BOOSTS, POWERS):
        method.fusion_parameters.copy_(torch.tensor([factor * estimate_score_scale(model), power]))
        grid_mrrs.add(create_task().run(model.scorer).metrics["select/mrr"])
    assert fitted_mrr == max(grid_mrrs) > min(grid_mrrs)


def compute_dense_operators(model, weights):
    """Return matrices M [R, width, width] such that a query is h M, or translations [R, width]."""
    if model.algebra == "translation":
        return weights["per_relation.r.weight"].detach()
    relations, identity = torch.arange(3)[:, None], torch.eye(model.width).expand(3, -1, -1)
    with torch.no_grad():
        return model.make_query(identity, *model.read_weights(relations, Side.TAIL))[0].double()


def compare_dense_operators(operators, head, body):
    """Return the cosine and the distance of the axiom `head <= body`, in directed relations."""
    is_translation = operators.dim() == 2

    def compose_operators(factors):
        result = 0 * operators[0] if is_translation else torch.eye(operators.shape[1]).double()
        for factor in factors:
            result = result + factor if is_translation else result @ factor
        return result.flatten()

    def select_factors(directed_relations, is_inverse):
        return [operators[atom // 2] for atom in directed_relations if atom % 2 == is_inverse]

    head_operator = operators[head // 2]
    reversed_operators = -operators if is_translation else operators.mT
    path = [(reversed_operators if atom % 2 else operators)[atom // 2] for atom in body]
    cosine = torch.cosine_similarity(compose_operators(path), head_operator.flatten(), dim=0)
    left = select_factors(body, False)
    right = [*select_factors(body[:1], True), head_operator, *select_factors(body[1:], True)]
    return cosine.item(), (compose_operators(left) - compose_operators(right)).norm().item()


def get_axiom_type_name(head, body):
    if body == [head + 1]:
        return "symmetric"
    if body == [head, head]:
        return "transitive"
    return f"directions {[atom % 2 for atom in body]}"


@for_each_device_type
@pytest.mark.parametrize("name", [name for name in EMBEDDING_MODELS if MODELS[name].algebra])
def test_score_axioms_matches_dense_operators(name, device_type):
    model, weights = build_model(name, {})
    dense_operators = compute_dense_operators(model, weights)
    bodies = [[atom for atom in body if atom >= 0] for body in AXIOMS.body.tolist()]
    axioms = list(zip(AXIOMS.head.tolist(), bodies, strict=True))
    comparisons = [compare_dense_operators(dense_operators, *axiom) for axiom in axioms]
    cosines, distances = np.array(comparisons).T
    types = np.array([get_axiom_type_name(*axiom) for axiom in axioms])
    assert len(set(zip(types, classify_axioms(AXIOMS), strict=True))) == len(set(types)) == 9
    scaled_distances = [
        (distances[types == axiom_type].max() - distance) / np.ptp(distances[types == axiom_type])
        for distance, axiom_type in zip(distances, types, strict=True)
    ]
    operators = model.to(device_type).compute_relation_operators()
    for comparison, expected in (("cosine", cosines.clip(0, 1)), ("distance", scaled_distances)):
        scores = score_axioms(AXIOMS, operators, model.algebra, comparison)
        np.testing.assert_allclose(scores, expected, atol=1e-3)


def test_only_axiom_of_its_type_is_scored_by_relative_distance():
    operators, symmetric = torch.tensor([[1.0, -1.0], [0.1, 0.1]]), Rules.build([0, 2], [[1], [3]])
    scores = [score_axioms(symmetric[[i]], operators, "diagonal", "distance")[0] for i in (0, 1)]
    assert scores == pytest.approx([1, 1 - 0.99 / 1.01], abs=1e-6)


def find_reference_sparse_entities(threshold):
    counts = Counter(entity for h, _, t in TRAINING_FACTS for entity in (h, t))
    min_count, max_count = min(counts.values()), max(counts.values())
    return {
        entity
        for entity, count in counts.items()
        if 1 - (count - min_count) / (max_count - min_count) > threshold
    }


def test_iterative_injects_conclusions_of_best_axioms_about_sparse_entities():
    model, _ = build_model("analogy", {})
    settings = {"threshold": 0.4, "sparsity": 0.8, "max_inferred": 10, "weight": 0.5}
    method = prepare_injection(
        model, AXIOMS, name="iterative", start_epoch=1, added_share=9, **settings
    )
    sparse_entities = find_reference_sparse_entities(0.8)
    assert sparse_entities == set(find_sparse_entities(GRAPH, 0.8).nonzero()[:, 0].tolist())
    torch.manual_seed(0)
    for _ in range(2):  # new weights must replace the injected triples
        model.per_relation["r"].weight.data.normal_()
        scores = score_axioms(model.rules, model.compute_relation_operators(), "diagonal", "cosine")
        expected, skipped_count = {}, 0
        for index in (index for index in scores.argsort() if scores[index] > 0.4):
            new_triples = infer_conclusions(model.rules, index) - TRAINING_FACTS
            new_triples = {(h, r, t) for h, r, t in new_triples if sparse_entities & {h, t}}
            if len(new_triples) > 10:
                skipped_count += 1
            else:
                expected |= dict.fromkeys(new_triples, 0.5 * scores[index])
        assert expected and skipped_count
        injected = dict(iterate_weighted_triples(*method.get_epoch_triples(model)))
        assert injected == pytest.approx(expected)
    method.settings = method.settings.model_copy(update={"added_share": 4.5 / len(TRAINING_FACTS)})
    top_weights = sorted(expected.values())[-5:]
    assert sorted(method.get_epoch_triples(model).weights.tolist()) == pytest.approx(top_weights)
    method.fit_fusion(model, None, "")
    assert model.export_rules().weight.tolist() == sorted(scores[scores > 0.4], reverse=True)


def get_axiom_key(rules, index):
    return int(rules.head[index]), tuple(rules.get_atoms(index))


@pytest.mark.parametrize("seed", range(3))
def test_generate_axioms_finds_every_axiom_supported_by_a_sampled_fact(seed):
    facts, edges = brute.make_random_facts(seed, entities=5, relations=3, facts=11)
    assert (
        all(compute_sample_size(count) == count for count in range(1, 4))
        and compute_sample_size(10**6) == 6
    )
    fact_counts = Counter(relation for _, relation, _ in facts)
    fully_sampled = {r for r, count in fact_counts.items() if compute_sample_size(count) >= count}
    assert fully_sampled
    axioms = generate_axioms(edges, smoothing=5)
    generated = {get_axiom_key(axioms, index) for index in range(len(axioms))}
    supported = {
        get_axiom_key(AXIOMS, index)
        for index in range(len(AXIOMS))
        if brute.find_conclusions(AXIOMS, index, facts) & facts
    }
    required = {(head, atoms) for head, atoms in supported if head // 2 in fully_sampled}
    assert required <= generated <= supported


def test_all_entities_are_sparse_if_their_frequencies_are_equal():
    assert find_sparse_entities(Graph(["a", "b"], ["r"], torch.tensor([[0, 0, 1]])), 0.995).all()
