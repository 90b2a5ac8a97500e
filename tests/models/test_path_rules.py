"""The rules that Neural LP and DRUM export, and the paths that they return as explanations."""

import random
from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch

import tercet
from tercet.graph.graph import Side
from tercet.kernels.tracing import find_top_sequences
from tercet.rules.adjacency import build_adjacency_index
from tercet.rules.chains import build_learned_rules
from tercet.rules.language import Rules
from tercet.serving.checkpoint import load_checkpoint
from tests.models.test_paths import GRAPHS, build_model, for_each_model
from tests.naive_paths import build_weight_function, list_paths
from tests.rules import brute
from tests.support import get_demo_facts, make_frame, make_random_graph


def get_rule_key(rules, index=0):
    """Return (head, body), as directed relations."""
    body = tuple(relation for relation in rules.body[index].tolist() if relation >= 0)
    return int(rules.head[index]), body


def get_rule_weights(rules):
    return {get_rule_key(rules, i): weight for i, weight in enumerate(rules.weight.tolist())}


def train_model(data, name, output_directory, options):
    """Return the run, and the model of its last epoch."""
    run = tercet.train(data, name, output=output_directory, tasks=["link"], options=options)
    return run, load_checkpoint(output_directory / "last.ckpt").model


@for_each_model
def test_exported_rules_have_reference_weights_and_measures(name, device):
    graph = make_random_graph(entities=12, relations=2, facts=70)
    model, facts = build_model(name, graph, length=2), set(map(tuple, graph.train.tolist()))
    identity, expected = 4, Counter()
    for head in range(identity):
        compute_weight, weights = build_weight_function(model, head), Counter()
        for operators in product(range(identity + 1), repeat=2):
            body = [operator for operator in operators if operator != identity]
            rule = Rules.build([head], [body])
            if body not in ([], [head]) and brute.compute_measures(rule, 0, facts)[0]:
                weights[get_rule_key(rule)] += compute_weight(operators)
        # A rule's weight is the mean of its relative weights in the two query directions.
        expected.update({key: value / max(weights.values()) / 2 for key, value in weights.items()})
    expected = {key: weight for key, weight in expected.items() if weight >= 0.01}
    rules = model.to(device).export_rules()
    assert get_rule_weights(rules) == pytest.approx(expected, rel=1e-3)
    assert rules.weight.tolist() == sorted(rules.weight, reverse=True)
    for index in range(len(rules)):
        assert brute.get_measures(rules, index) == pytest.approx(
            brute.compute_measures(rules, index, facts)
        )


def test_find_top_sequences_is_exact_for_one_chain(device):
    weights = torch.randn(2, 3, 6, 1, generator=torch.Generator().manual_seed(0)).softmax(2)
    chain_weights = torch.ones(2, 1, device=device)
    sequences, sequence_weights = find_top_sequences(weights.to(device), chain_weights, 5)
    expected = torch.einsum("qa,qb,qc->qabc", *weights[..., 0].unbind(1)).flatten(1).topk(5)
    torch.testing.assert_close(sequence_weights.cpu(), expected.values)
    assert (sequences.cpu() @ torch.tensor([36, 6, 1])).tolist() == expected.indices.tolist()


def test_body_with_a_round_trip_adds_weight_to_the_shortened_rule():
    # Relation 1 is symmetric in 4 of its 5 facts. Relation 0 follows from relation 2.
    facts = [(0, 1, 1), (1, 1, 0), (2, 1, 3), (3, 1, 2), (4, 1, 5)]
    facts += [(0, 0, 6), (0, 2, 6), (0, 3, 6)]
    sequences, weights = np.array([[2, 2, 4], [8, 6, 8]]), np.array([0.5, 1.0])
    edges = build_adjacency_index(np.array(facts), 7, 4)
    rules = build_learned_rules(np.zeros(2, int), sequences, weights, edges)
    assert get_rule_weights(rules) == pytest.approx({(0, (6,)): 1 / 2, (0, (4,)): 0.5 * 0.8 / 2})


def remove_cycles(operators, entities):
    """Return the operators that remain if a path continues from its last visit to each entity."""
    if len(entities) == 1:
        return ()
    last_visit = max(index for index, entity in enumerate(entities) if entity == entities[0])
    if last_visit:
        return remove_cycles(operators[last_visit:], entities[last_visit:])
    return operators[0], *remove_cycles(operators[1:], entities[1:])


def compute_score_fractions(model, fact, side):
    """Return, by rule key, the fraction of the score of `fact` that the rule's paths contribute."""
    paths, fractions = list_paths(model, fact, side), Counter()
    total = sum(path.weight for path in paths)
    for path in paths:
        body = remove_cycles(path.operators, path.entities)
        rule = Rules.build([2 * int(fact[1]) + side], [body])
        fractions[get_rule_key(rule)] += path.weight / total
    return fractions


def assert_valid_grounding(explanation, conclusion, training_facts):
    premises = tuple(map(tuple, explanation.facts.tolist()))
    assert set(premises) <= training_facts - {conclusion}
    groundings = brute.find_groundings(explanation.rule, 0, set(premises))
    assert (conclusion, premises) in [(head, tuple(body)) for head, body in groundings]


@for_each_model
@pytest.mark.parametrize(("density", "tolerance"), [("sparse", 0.005), ("dense", 0.03)])
def test_explanations_are_valid_paths_weighted_by_score_fraction(name, density, tolerance, device):
    graph = GRAPHS["dense"] if density == "dense" else make_random_graph(entities=50, facts=150)
    model = build_model(name, graph, length=3, normalize=False)
    training_facts = set(map(tuple, graph.train.tolist()))
    facts = torch.cat([graph.test[:6], graph.train[:: len(graph.train) // 6]])
    facts = facts[facts[:, 0] != facts[:, 2]]
    explained_count = 0
    for side in Side:
        all_explanations = model.to(device).explain_triples(facts, side)
        for fact, explanations in zip(facts, all_explanations, strict=True):
            fractions = compute_score_fractions(model.cpu(), fact, side)
            weights = [float(explanation.rule.weight[0]) for explanation in explanations]
            expected = [*sorted(fractions.values(), reverse=True), 0, 0, 0][:3]
            assert [*weights, 0, 0, 0][:3] == pytest.approx(expected, abs=tolerance)
            for explanation, weight in zip(explanations, weights, strict=True):
                fraction = fractions[get_rule_key(explanation.rule)]
                assert weight == pytest.approx(fraction, abs=tolerance)
                assert_valid_grounding(explanation, tuple(fact.tolist()), training_facts)
            explained_count += bool(explanations)
    assert explained_count > 3


@for_each_model
def test_triple_with_zero_score_has_no_explanation(name):
    graph = GRAPHS["sparse"]
    model, triples = build_model(name, graph), graph.train[:40].clone()
    triples[:20, 2] = triples[:20, 0]
    triples[20:, 2] = triples[20:, 2].flip(0)
    has_score = (model.score_triples(triples) > 0).tolist()
    assert set(has_score) == {True, False}
    assert list(map(bool, model.explain_triples(triples, Side.TAIL))) == has_score
    assert model.explain_triples(triples[[has_score.index(False)]], Side.TAIL) == [[]]


def infer_conclusions(head, body, facts):
    pairs = {(entity, entity) for h, _, t in facts for entity in (h, t)}
    for directed_relation in body:
        relation, is_inverse = divmod(directed_relation, 2)
        edges = [(t, h) if is_inverse else (h, t) for h, r, t in facts if r == relation]
        pairs = {
            (start, target) for start, end in pairs for source, target in edges if source == end
        }
    return {(start, head // 2, end) for start, end in pairs if start != end}


@for_each_model
def test_top_rules_hold_in_the_family_tree(name, tmp_path):
    run, model = train_model("demo", name, tmp_path, {"trainer.max_epochs": 8})
    facts = {(h, model.graph.relations.index(r), t) for h, r, t in get_demo_facts()}
    rules = model.export_rules()
    for index in range(4):
        conclusions = infer_conclusions(*get_rule_key(rules, index), facts)
        assert len(conclusions) > 50
        assert conclusions <= facts
    best_epoch_rules = load_checkpoint(run.checkpoint).model.export_rules()
    reported_weight = run.results["rules"]["best"][0]["weight"]
    assert reported_weight == pytest.approx(best_epoch_rules.weight[0], abs=1e-4)


def make_two_rule_splits():
    """Relation q follows from the paths (a, b) and (c, d), but not from (a, d) or (c, b)."""
    generator, facts = random.Random(0), set()
    for relation, (source, target) in {"a": "xm", "b": "my", "c": "xm", "d": "my"}.items():
        pairs = [(i, j) for i in range(50) for j in generator.sample(range(50), 2)]
        facts |= {(f"{source}{i}", relation, f"{target}{j}") for i, j in pairs}
    conclusions = {
        (h1, "q", t2)
        for (h1, r1, t1), (h2, r2, t2) in product(facts, facts)
        if t1 == h2 and r1 + r2 in ("ab", "cd")
    }
    shuffled = generator.sample(sorted(conclusions), len(conclusions))
    splits = {"train": [*facts, *shuffled[80:]], "valid": shuffled[:40], "test": shuffled[40:80]}
    return {split: make_frame(triples) for split, triples in splits.items()}


@pytest.mark.parametrize("rank", [1, 2])
def test_drum_needs_rank_two_to_separate_two_rules(rank, tmp_path):
    options = {"model.rank": rank, "model.length": 2, "trainer.max_epochs": 20}
    options |= {"trainer.patience": None, "data.batch_size": 64}
    run, model = train_model(make_two_rule_splits(), "drum", tmp_path, options)
    directed_ids = {name: 2 * index for index, name in enumerate(model.graph.relations)}
    weights = get_rule_weights(model.export_rules())
    ab, cd, ad, cb = (
        weights.get((directed_ids["q"], (directed_ids[first], directed_ids[second])), 0)
        for first, second in ("ab", "cd", "ad", "cb")
    )
    if rank == 2:
        assert min(ab, cd) > 0.5 and max(ad, cb) < 0.05
        assert run.metrics["test/mrr"] > 0.95
    else:
        assert max(ad, cb) > 0.7 * min(ab, cd)
        assert run.metrics["test/mrr"] < 0.7
