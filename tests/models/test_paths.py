"""Neural LP and DRUM against the reference implementations and against enumerated paths."""

from copy import deepcopy

import pytest
import torch

from tercet.graph.graph import Side
from tercet.models import MODELS
from tercet.training.negatives import NegativeSettings
from tests.naive_paths import SCORE_FUNCTIONS, build_operator_matrices, list_paths
from tests.support import make_epoch_loader, make_graph, make_random_graph, make_random_splits

# "dense" has self-loops, and is ranked by the dense propagation. "sparse" has unreachable answers,
# and relations without self-loops.
GRAPHS = {"dense": make_random_graph(), "sparse": make_random_graph(entities=150, facts=180)}
VARIANTS = [
    ("drum", {"length": 1, "rank": 1}),
    ("drum", {"length": 3, "rank": 3}),
    ("drum", {"length": 2, "rank": 11, "normalize": False, "returns": True}),
    ("neural_lp", {"length": 2, "normalize": False}),
    ("neural_lp", {"length": 4}),
]
RETAINED_FRACTION = 1e-4  # of the filtered entities' scores, in the denominator of the loss

for_each_model = pytest.mark.parametrize("name", SCORE_FUNCTIONS)
for_each_variant = pytest.mark.parametrize(("name", "options"), VARIANTS)
for_each_graph = pytest.mark.parametrize("graph", GRAPHS.values(), ids=GRAPHS)


def build_model(name, graph, **options):
    torch.manual_seed(0)
    model = MODELS[name](graph, dim=6, **options)
    model.attention_projection.weight.data *= 10  # uniform attention would hide indexing errors
    model.step_memory_mb = 0.5  # so that the PyTorch backend processes several chunks
    return model


def compute_reference_scores(
    model, facts, anchors, query_relations, anchor_factor=0.0, training_graph=None
):
    """Return scores [B, E]. An anchor that may not be the answer is scaled by `anchor_factor`."""
    matrices = build_operator_matrices(facts, len(model.graph.entities), model.relation_count)
    scores = SCORE_FUNCTIONS[model.name](model, matrices, anchors, query_relations)
    training_facts = (training_graph or model.graph).train.tolist()
    reflexive_relations = {r for h, r, t in training_facts if h == t}
    factors = torch.ones_like(scores)
    for row, relation in enumerate((query_relations // 2).tolist()):
        if not (model.options.returns or relation in reflexive_relations):
            factors[row, anchors[row]] = anchor_factor
    return scores * factors


def compute_reference_loss(model, batch, mask_known):
    train, side, loss = model.graph.train, batch.side, 0
    columns = batch.anchors, batch.relations, batch.answers, batch.weights
    rows = zip(*(column.flatten().cpu() for column in columns), strict=True)
    for anchor, relation, answer, weight in rows:
        answers_query = (train[:, side.anchor_column] == anchor) & (train[:, 1] == relation)
        is_target = answers_query & (train[:, side.answer_column] == answer)
        (scores,) = compute_reference_scores(
            model, train[~is_target], anchor[None], (2 * relation + side)[None], RETAINED_FRACTION
        )
        other_answers = train[answers_query & ~is_target, side.answer_column]
        filtered_total = scores[other_answers].sum() * mask_known
        probability = scores[answer] / (scores.sum() - (1 - RETAINED_FRACTION) * filtered_total)
        loss = loss - weight * (probability + model.options.floor).log()
    return loss


def sample_batch_per_side(graph, mask_known, device):
    negatives = NegativeSettings(name="all", side="both", mask_known=mask_known)
    batches = make_epoch_loader(graph, negatives, 12, by_relation=False, device=device)
    return list({batch.side: batch for batch in next(iter(batches))}.values())


def compute_gradients(loss, model):
    return torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)


@for_each_variant
@for_each_graph
def test_scores_match_reference(name, options, graph, device):
    reference_model, facts = build_model(name, graph, **options), graph.test.clone()
    facts[0, 2] = facts[0, 0]
    model, expected = deepcopy(reference_model).to(device), {}
    for side in Side:
        anchors, relations = facts[:, side.anchor_column], facts[:, 1]
        expected[side] = compute_reference_scores(
            reference_model, graph.train, anchors, 2 * relations + side
        ).detach()
        scores = model.ranker()(anchors.to(device), relations.to(device), side).cpu()
        torch.testing.assert_close(scores, expected[side], rtol=1e-4, atol=0)
    expected_scores = expected[Side.TAIL][torch.arange(len(facts)), facts[:, 2]]
    scores = model.score_triples(facts.to(device)).cpu()
    is_new = (facts[:, None] != graph.train).any(2).all(1)  # a training fact's edge would be masked
    torch.testing.assert_close(scores[is_new], expected_scores[is_new], rtol=1e-4, atol=0)


@for_each_variant
@for_each_graph
@pytest.mark.parametrize("mask_known", [True, False])
def test_gradients_match_reference_without_the_target_edge(
    name, options, graph, mask_known, device
):
    reference_model = build_model(name, graph, **options)
    model = deepcopy(reference_model).to(device)
    batches = sample_batch_per_side(graph, mask_known, device)
    loss = sum(model.compute_batch_loss(batch).cpu() for batch in batches)
    expected = sum(compute_reference_loss(reference_model, batch, mask_known) for batch in batches)
    torch.testing.assert_close(loss, expected, rtol=1e-4, atol=0)
    torch.testing.assert_close(
        compute_gradients(loss, model),
        compute_gradients(expected, reference_model),
        rtol=2e-3,
        atol=2e-5,
        check_device=False,
    )


@for_each_model
def test_unnormalised_scores_are_weighted_path_counts(name, backend):
    graph = GRAPHS["dense"]
    model = build_model(name, graph, length=3, normalize=False)
    self_loop = graph.train[graph.train[:, 0] == graph.train[:, 2]][0]
    for fact in (graph.test[0], graph.train[0], self_loop):
        expected = sum(path.weight for path in list_paths(model, fact, Side.TAIL))
        assert model.score_triples(fact[None]).item() == pytest.approx(expected, rel=1e-4)


@for_each_model
def test_unseen_relations_and_entities_score_zero(name):
    test_facts = [("a0_b0", "unseen_relation", "a1_b1"), ("unseen_entity", "r0", "a1_b1")]
    graph = make_graph(make_random_splits() | {"test": test_facts})
    model = build_model(name, graph)
    assert model.score_triples(graph.test).tolist() == [0, 0]
    assert not model.ranker()(graph.test[:, 0], graph.test[:, 1], Side.TAIL)[:, :-1].any()


@for_each_model
def test_transfer_to_graph_scores_by_the_new_graphs_facts(name, device):
    model, new_graph = build_model(name, GRAPHS["dense"]), deepcopy(GRAPHS["sparse"])
    new_graph.train = new_graph.train[new_graph.train[:, 1] < 2]  # it need not have every relation
    transferred = model.to(device).transfer_to_graph(new_graph)
    heads, relations, _ = new_graph.test.T
    scores = transferred.ranker()(heads.to(device), relations.to(device), Side.TAIL).cpu()
    torch.testing.assert_close(transferred.state_dict(), model.state_dict())
    expected = compute_reference_scores(
        transferred.cpu(), new_graph.train, heads, 2 * relations, training_graph=model.graph
    )
    torch.testing.assert_close(scores, expected)
