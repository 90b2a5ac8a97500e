"""`joint`, `algebraic` and `pair_mf` against their formulas, evaluated one example at a time."""

from collections import Counter

import numpy as np
import pytest
import torch

from tercet.graph.graph import Side
from tercet.inject import InjectSettings, attach_injection
from tercet.inject.algebraic import get_concept_name
from tercet.inject.groundings import sample_groundings
from tercet.inject.sampling import GroundRuleSampler
from tercet.models import MODELS
from tercet.rules.language import Rules
from tercet.training.losses import Loss
from tercet.training.negatives import NegativeSettings
from tests import naive
from tests.models.test_formulas import (
    EMBEDDING_MODELS,
    GRAPH,
    TRAINING_FACTS,
    build_model,
    collect_gradients,
    compute_reference_gradients,
    copy_weights,
    for_each_device_type,
    list_candidate_triples,
    move_batch,
    sample_batch_per_side,
)
from tests.rules import brute

RANDOM_RULES = brute.make_random_rules(0, count=24, entities=23, longest=2, negated=0.25)
PATH_RULES = Rules.build(
    [0, 2, 4, 0, 2], [[2], [5], [0, 2], [3, 4, 1], [3]], weight=[1, 0.8, 0.6, 1, 1]
)
LOSSES = [Loss(name="margin", margin=0.7), Loss(name="softmax"), Loss(name="logistic", margin=1.5)]
TRAINING_PAIRS = sorted({(h, t) for h, _, t in TRAINING_FACTS})


def build_injected_model(name, options, rules, loss, settings, device_type):
    """Return a model that is ready to train on `rules`, and `copy_weights` of it."""
    model, _ = build_model(name, options)
    model.loss, model.rules = loss, rules
    attach_injection(model, InjectSettings(min_weight=0, **settings))
    for weight in model.injection.parameters():
        weight.data.normal_(0, 0.5)
    model.injection.prepare_training(model, 4, seed=0)
    weights = copy_weights(model)
    return model.to(device_type), weights


def sample_sparse_batch(sampler):
    """Only a few ground rules per block keep a weight, because the reference formulas are slow."""
    rule_batch = sampler.sample_batch()
    is_weighted = torch.arange(len(rule_batch.weights), device=rule_batch.weights.device) % 32 < 2
    return rule_batch._replace(weights=rule_batch.weights * is_weighted * 100)


def iterate_ground_rules(sampler, rule_batch):
    """Yield (index, conclusion, premises) for each ground rule with a non-zero weight."""
    block_size = rule_batch.conclusions.shape[1]
    for index in rule_batch.weights.nonzero()[:, 0].tolist():
        block, row = divmod(index, block_size)
        premises = rule_batch.premises[sampler.premise_block_indices == block, row]
        yield index, rule_batch.conclusions[block, row].tolist(), premises.tolist()


def assert_same_loss_and_gradients(model, weights, loss, expected_loss):
    assert loss.item() == pytest.approx(expected_loss.item(), rel=1e-3)
    loss.backward()
    expected = compute_reference_gradients(expected_loss, weights)
    max_gradient = max(gradient.abs().max().item() for gradient in expected.values())
    assert max_gradient > 0
    gradients = collect_gradients(model)
    torch.testing.assert_close(gradients, expected, atol=2e-3 * max_gradient, rtol=1e-3)


def compute_reference_joint_loss(model, weights, rule_batch, side, replacement_ids):
    """`replacement_ids` [G or 1, N] are the entities or relations that corrupt the conclusions."""
    corrupt, span = model.injection.settings.corrupt, model.truth_span

    def score_triples(triples):
        triples = torch.as_tensor(triples).view(-1, 3)
        return naive.compute_scores(model, weights, triples, side is Side.HEAD)

    negative_count = replacement_ids.shape[1]
    corruptions = rule_batch.conclusions.cpu()[:, :, None].repeat(1, 1, negative_count, 1)
    corruptions[..., 1 if corrupt == "relation" else side.answer_column] = replacement_ids[:, None]
    corruptions = corruptions.flatten(0, 1)
    corruption_scores = score_triples(corruptions).view(-1, negative_count)
    if model.loss.name == "logistic":
        midpoint = -model.loss.margin
    else:
        midpoint = -model.logit_offset if corrupt == "none" else corruption_scores.mean().item()

    def convert_to_truth(scores):
        return 1 + scores / span if span else (scores - midpoint).sigmoid()

    def convert_to_score(truth):
        return (truth - 1) * span if span else truth.logit() + midpoint

    total = 0
    for index, conclusion, premises in iterate_ground_rules(model.injection.sampler, rule_batch):
        body_truth = convert_to_truth(score_triples(premises)).prod() if premises else 1
        head_truth = convert_to_truth(score_triples(conclusion))[0]
        if rule_batch.is_negated[index]:
            head_truth = 1 - head_truth
        rule_truth = 1 - body_truth * (1 - head_truth)
        if corrupt == "relation":
            rule_relations = [relation for _, relation, _ in (conclusion, *premises)]
            is_negative = [r not in rule_relations for _, r, _ in corruptions[index].tolist()]
        else:
            is_negative = [tuple(row) not in TRAINING_FACTS for row in corruptions[index].tolist()]
        corruption_truth = convert_to_truth(corruption_scores[index][is_negative])
        if corrupt == "none":
            loss = -rule_truth.log()
        else:
            loss = naive.compute_loss(
                model.loss,
                model.logit_offset,
                convert_to_score(rule_truth),
                convert_to_score(1 - body_truth * (1 - corruption_truth)),
                negative_count,
            )
        total = total + rule_batch.weights[index].item() * loss
    return total


JOINT_VARIANTS = [
    *((name, "entity", LOSSES[i % 3], i % 2 == 1) for i, name in enumerate(EMBEDDING_MODELS)),
    *(
        (name, corrupt, loss, False)
        for name in ("kale", "complex", "transr")
        for corrupt, loss in zip(("relation", "entity", "none"), LOSSES, strict=True)
    ),
]


@for_each_device_type
@pytest.mark.parametrize(("name", "corrupt", "loss", "reciprocal"), JOINT_VARIANTS, ids=str)
def test_joint_loss_matches_product_t_norm(name, corrupt, loss, reciprocal, device_type):
    options, settings = {"reciprocal": reciprocal}, {"name": "joint", "corrupt": corrupt}
    model, weights = build_injected_model(name, options, RANDOM_RULES, loss, settings, device_type)
    shares_negatives = reciprocal  # half of the variants cover one pool for all blocks
    negative_count = 40 if shares_negatives else 3
    for batch in sample_batch_per_side(model, NegativeSettings(count=negative_count)):
        rule_batch = sample_sparse_batch(model.injection.sampler)
        device_batch = move_batch(batch, model.device)
        torch.manual_seed(1)
        actual = model.injection.compute_rule_loss(model, rule_batch, device_batch)
        torch.manual_seed(1)  # repeats the method's random draw
        pool_count = 1 if shares_negatives else len(rule_batch.conclusions)
        shape = pool_count, negative_count if corrupt == "entity" else 1
        id_count = len(GRAPH.entities if corrupt == "entity" else GRAPH.relations)
        ids = torch.randint(id_count, shape, device=device_type).cpu()
        expected = compute_reference_joint_loss(model, weights, rule_batch, batch.side, ids)
        assert_same_loss_and_gradients(model, weights, actual, expected)


def compute_reference_distance(model, weights, conclusion, premises):
    vectors = weights["entities.table.weight"]

    def compute_residual(h, r, t):
        w = naive.gather_weights(weights, r)
        if "M" in w:
            return vectors[h] @ w["M"] + w["r"] - vectors[t] @ w["M"]
        offset = vectors[h] - vectors[t]
        return offset + w["r"] - ((offset @ w["normal"]) * w["normal"] if "normal" in w else 0)

    head = compute_residual(*conclusion)
    body = torch.stack([compute_residual(*premise) for premise in premises]).prod(0)
    if len(premises) > 1:
        difference = body - head
    elif conclusion[1] == 0:  # the only inference rule in PATH_RULES
        h, r, _ = premises[0]
        difference = (vectors[h] @ weights["injection.concepts.weight"][r]) * body - head
    else:
        difference = (body - head) * (head - body)
    return torch.linalg.vector_norm(difference, ord=model.options.norm)


@for_each_device_type
@pytest.mark.parametrize("norm", [1, 2])
@pytest.mark.parametrize("name", ["rule_transe", "rule_transh", "rule_transr"])
def test_algebraic_loss_matches_the_distance_of_each_rule_type(name, norm, device_type):
    options = {"norm": norm} | ({"relation_dim": 5} if name == "rule_transr" else {})
    model, weights = build_injected_model(
        name, options, PATH_RULES, LOSSES[norm], {"name": "algebraic"}, device_type
    )
    sampler = model.injection.sampler
    assert [group.body_length for group in sampler.groups] == [1, 1, 2, 3]
    for side in Side:
        rule_batch, expected = sample_sparse_batch(sampler), 0
        replacement_ids = torch.randint_like(rule_batch.conclusions[..., :1], len(GRAPH.entities))
        for index, conclusion, premises in iterate_ground_rules(sampler, rule_batch):
            mapping = {conclusion[side.answer_column]: replacement_ids.view(-1)[index].item()}
            head, *body = [
                (mapping.get(h, h), r, mapping.get(t, t)) for h, r, t in (conclusion, *premises)
            ]
            positive_score = -compute_reference_distance(model, weights, conclusion, premises)
            negative_scores = -compute_reference_distance(model, weights, head, body)[None]
            loss = naive.compute_loss(model.loss, 6, positive_score, negative_scores, 1)
            expected += rule_batch.weights[index].item() * loss
        actual = model.injection.compute_rule_loss(model, rule_batch, replacement_ids, side)
        assert_same_loss_and_gradients(model, weights, actual, expected)


def test_get_concept_name_returns_the_freebase_type():
    names = "/location/country/capital", "/location/country/size./measure/x/y", "has/part", "/a/b"
    assert list(map(get_concept_name, names)) == ["/location/country"] * 2 + ["has/part", "/a/b"]


def list_sampled_groundings(rules, mode):
    """Return the result of `sample_groundings` as rows of (rule index, conclusion, premises)."""
    return [
        (int(index), tuple(conclusion.tolist()), tuple(map(tuple, premises.tolist())))
        for chunk in sample_groundings(rules, GRAPH, mode, 0)
        for index, conclusion, premises in zip(
            chunk.rule_indices, chunk.conclusions, chunk.premises, strict=True
        )
    ]


def list_all_groundings(rules):
    return [
        (index, conclusion, premises)
        for index in range(len(rules))
        for conclusion, premises in brute.find_groundings(rules, index, TRAINING_FACTS)
    ]


def test_ground_premises_returns_all_groundings():
    rules = RANDOM_RULES.sort_by_weight()
    assert sorted(list_sampled_groundings(rules, "premises")) == sorted(list_all_groundings(rules))


def test_ground_new_returns_the_best_grounding_of_each_new_conclusion():
    rules = RANDOM_RULES.sort_by_weight()
    all_groundings, groundings = list_all_groundings(rules), list_sampled_groundings(rules, "new")
    assert set(groundings) <= set(all_groundings)
    best_rules = {
        (conclusion, rules.negated[index]): index
        for index, conclusion, _ in reversed(all_groundings)
        if conclusion not in TRAINING_FACTS
    }
    actual = [((conclusion, rules.negated[index]), index) for index, conclusion, _ in groundings]
    assert sorted(actual) == sorted(best_rules.items())


@pytest.mark.parametrize(
    ("rule_index", "head_relation", "body_relation", "is_inverse"),
    [(0, 0, 1, False), (1, 1, 2, True)],
)
def test_ground_either_adds_conclusion_pairs_and_random_pairs(
    rule_index, head_relation, body_relation, is_inverse
):
    observed_pairs = {(h, t) for h, r, t in TRAINING_FACTS if r == head_relation}
    observed_pairs |= {
        (t, h) if is_inverse else (h, t) for h, r, t in TRAINING_FACTS if r == body_relation
    }
    pairs = []
    for index, (h, r, t), (premise,) in list_sampled_groundings(PATH_RULES[:2], "either"):
        if index == rule_index:
            assert r == head_relation
            assert premise == ((t, body_relation, h) if is_inverse else (h, body_relation, t))
            pairs.append((h, t))
    assert set(pairs) > observed_pairs
    assert len(pairs) == 2 * len(observed_pairs)


@pytest.mark.parametrize(
    ("one_rule_per_block", "samples_per_fact"), [(False, None), (True, None), (True, 0.5)]
)
def test_epoch_weight_of_a_ground_rule_is_proportional_to_its_rule_weight(
    one_rule_per_block, samples_per_fact
):
    rules = PATH_RULES[:2]
    sampler = GroundRuleSampler(
        rules,
        np.arange(2),
        GRAPH,
        InjectSettings(ground="premises", share=samples_per_fact, weight=2),
        one_rule_per_block=one_rule_per_block,
        batch_size=50,
        seed=0,
    )
    torch.manual_seed(0)
    totals, batch_count = Counter(), 1500
    for _ in range(batch_count):
        rule_batch = sampler.sample_batch()
        conclusions = map(tuple, rule_batch.conclusions.view(-1, 3).tolist())
        for conclusion, weight in zip(conclusions, rule_batch.weights.tolist(), strict=True):
            totals[conclusion] += weight * len(GRAPH.train) / batch_count  # a fact's total is 1
    scale = 2
    if samples_per_fact:
        scale *= samples_per_fact * len(GRAPH.train) / sampler.grounding_count
    expected = {
        conclusion: scale * rules.weight[index]
        for index in (0, 1)
        for conclusion in brute.find_conclusions(rules, index, TRAINING_FACTS)
    }
    assert dict(totals) == pytest.approx(expected, rel=0.2)


def compute_reference_pair_mf_loss(model, weights, batch, negative_rows):
    """`negative_rows` [P, N] are indices into TRAINING_PAIRS."""
    pair_vectors, relation_vectors = weights.values()
    queries = torch.stack([batch.anchors, batch.relations, batch.answers], -1).view(-1, 3)
    facts, total = queries.flip(1) if batch.side is Side.HEAD else queries, 0
    for index, (h, r, t) in enumerate(facts.tolist()):
        pool = negative_rows[index * len(negative_rows) // len(facts)].tolist()
        true_pairs = {(head, tail) for head, relation, tail in TRAINING_FACTS if relation == r}
        negatives = pair_vectors[[row for row in pool if TRAINING_PAIRS[row] not in true_pairs]]
        positive, relation = pair_vectors[TRAINING_PAIRS.index((h, t))], relation_vectors[r]
        loss = naive.compute_loss(
            model.loss, 0, positive @ relation, negatives @ relation, len(pool)
        )
        squares = 2 * relation.square() + positive.square() + pair_vectors[pool].square().mean(0)
        total += batch.weights[index].item() * (loss + model.options.l2 * squares.sum())
    return total


@for_each_device_type
@pytest.mark.parametrize(("negative_count", "shared_by"), [(2, 1), (30, 8)])
def test_pair_mf_loss_matches_reference(negative_count, shared_by, device_type):
    torch.manual_seed(0)
    model = MODELS["pair_mf"](GRAPH, dim=5, l2=0.1).to(device_type)
    model.loss, weights = Loss(name="logistic"), copy_weights(model)
    negatives = NegativeSettings(count=negative_count, shared_by=shared_by)
    for batch in sample_batch_per_side(model, negatives):
        torch.manual_seed(1)
        actual = model.compute_batch_loss(move_batch(batch, model.device))
        torch.manual_seed(1)  # repeats the model's random draw
        rows = torch.randint(len(TRAINING_PAIRS), batch.negatives.shape, device=device_type).cpu()
        expected = compute_reference_pair_mf_loss(model, weights, batch, rows)
        assert_same_loss_and_gradients(model, weights, actual, expected)


@for_each_device_type
@pytest.mark.parametrize("side", Side)
def test_pair_mf_scores_match_reference(side, device_type):
    torch.manual_seed(0)
    model = MODELS["pair_mf"](GRAPH, dim=5).to(device_type)
    pair_vectors, relation_vectors = copy_weights(model).values()
    vectors_by_pair = dict(zip(TRAINING_PAIRS, pair_vectors, strict=True))
    triples, facts = list_candidate_triples(GRAPH.test, side), GRAPH.test.to(device_type)
    expected = [
        (vectors_by_pair[h, t] @ relation_vectors[r]).item() if (h, t) in vectors_by_pair else -50
        for h, r, t in triples.tolist()
    ]
    ranker_scores = model.ranker()(facts[:, side.anchor_column], facts[:, 1], side)
    for scores in (ranker_scores.flatten(), model.score_triples(triples.to(device_type))):
        assert scores.tolist() == pytest.approx(expected, abs=1e-5)


def test_pair_mf_exports_implications_weighted_by_mean_truth():
    model = MODELS["pair_mf"](GRAPH, dim=5, init_scale=2)
    rules = model.export_rules()
    assert len(rules) == 6
    for head, (body,), weight in zip(rules.head // 2, rules.body // 2, rules.weight, strict=True):
        triples = GRAPH.train[GRAPH.train[:, 1] == body].clone()
        premise_truth = model.score_triples(triples).sigmoid()
        triples[:, 1] = int(head)
        rule_truth = 1 - premise_truth * (1 - model.score_triples(triples).sigmoid())
        assert weight == pytest.approx(rule_truth.mean().item(), abs=1e-5)
