"""Every registered embedding model against its reference formula in tests/naive.py."""

from dataclasses import fields, replace

import pytest
import torch

from tercet.config.composition import list_choices
from tercet.evaluation.link import LinkPrediction
from tercet.graph.graph import Side
from tercet.models import MODELS, EmbeddingModel
from tercet.training.losses import Loss
from tercet.training.negatives import NegativeSettings
from tests import naive
from tests.devices import needs_gpu
from tests.support import make_epoch_loader, make_random_graph, make_row_optimizer

GRAPH = make_random_graph()
TRAINING_FACTS = set(map(tuple, GRAPH.train.tolist()))
BATCH_SIZE = 24
EMBEDDING_MODELS = [
    name for name in list_choices("model") if issubclass(MODELS[name], EmbeddingModel)
]
SMALL_MODEL_OPTIONS = {"rmen": {"head_size": 5, "filters": 19}}
VARIANTS = [
    *((name, {}) for name in EMBEDDING_MODELS),
    *((name, {"reciprocal": True, "word_vectors": True}) for name in EMBEDDING_MODELS),
    *(
        (name, {"norm": 2})
        for name in EMBEDDING_MODELS
        if "norm" in MODELS[name].Options.model_fields
    ),
    *((name, {"shared_weights": True, "unit_inputs": True}) for name in ("ntn", "slm")),
    *((name, {"unit_inputs": True, "hidden": 5}) for name in ("sme_linear", "hadamard")),
    ("transr", {"relation_dim": 5}),
    ("rmen", {"slots": 3, "window": 2, "mlp_layers": 3}),
    ("rmen", {"form": "paper", "slots": 2, "positions": False, "decoder": "product"}),
    ("rmen", {"gating": False, "heads": 1, "window": 3, "mlp_layers": 1}),
    ("rmen", {"memory": False, "window": 3}),
    ("ntn", {"entity_vectors": False, "word_vectors": True, "slices": 1}),
]
POOLED_NEGATIVES = NegativeSettings(count=7, shared_by=8)
NEGATIVES_AND_LOSSES = [
    (POOLED_NEGATIVES, Loss(name="margin", margin=0.7)),
    (NegativeSettings(count=40, shared_by=100, side="both"), Loss(name="softmax", temperature=0.5)),
    (
        NegativeSettings(name="typed", count=3, shared_by=1),
        Loss(name="self_adversarial", margin=1.5),
    ),
    (
        NegativeSettings(name="bernoulli", count=5, shared_by=1, mask_known=False),
        Loss(name="logistic"),
    ),
    (NegativeSettings(name="all"), Loss(name="softmax")),
]

for_each_variant = pytest.mark.parametrize(("name", "options"), VARIANTS, ids=str)
# Unlike the `device` fixture, this does not repeat a test for each kernel backend.
for_each_device_type = pytest.mark.parametrize(
    "device_type", ["cpu", pytest.param("cuda", marks=needs_gpu)]
)


def copy_weights(model):
    """Return float64 copies of the parameters, for the reference formulas."""
    return {
        key: weight.detach().cpu().double().requires_grad_()
        for key, weight in model.named_parameters()
    }


def build_model(name, options, device="cpu"):
    """Return a model with random weights, and `copy_weights` of it."""
    torch.manual_seed(0)
    model = MODELS[name](GRAPH, dim=7, **SMALL_MODEL_OPTIONS.get(name, {}) | options)
    for weight in model.parameters():
        weight.data.normal_(0, 0.5)  # a zero or identity initialisation could hide a term
    weights = copy_weights(model)
    return model.to(device), weights


def sample_batch_per_side(model, negatives):
    """Return, for each side, the batch closest to 18 facts, so that it includes padding."""
    groups = make_epoch_loader(GRAPH, negatives, BATCH_SIZE, by_relation=model.by_relation)
    batches = [batch for group in groups for batch in group]
    batches.sort(key=lambda batch: -abs(batch.fact_count - 18))
    return list({batch.side: batch for batch in batches}.values())


def move_batch(batch, device):
    values = {field.name: getattr(batch, field.name) for field in fields(batch)}
    tensors = {name: value.to(device) for name, value in values.items() if torch.is_tensor(value)}
    return replace(batch, **tensors)


def list_candidate_triples(facts, side):
    """Return each of `facts` with every entity as its answer on `side`: [len(facts) * E, 3]."""
    triples = facts.repeat_interleave(len(GRAPH.entities), dim=0)
    triples[:, side.answer_column] = torch.arange(len(GRAPH.entities)).repeat(len(facts))
    return triples


def collect_gradients(model):
    """Return and clear the gradient of each parameter, as dense CPU tensors by name.

    It switches the tables to row gradients, so a second call checks those.
    """
    gradients = {}
    row_gradients = make_row_optimizer(model).take_gradients()
    for (key, weight), (ids, rows) in zip(model.named_parameters(), row_gradients, strict=True):
        dense = torch.zeros(torch.atleast_2d(weight).flatten(1).shape)
        dense.index_add_(0, ids[ids >= 0].cpu(), rows[ids >= 0].cpu())
        gradients[key] = dense.view(weight.shape)
    return gradients


def compute_reference_gradients(loss, weights):
    gradients = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
    return {key: gradient.float() for key, gradient in zip(weights, gradients, strict=True)}


def compute_reference_penalty(model, factors):
    options, penalty = model.options, 0
    for factor in factors:
        is_complex = model.reals_per_dim == 2 and factor.numel() == model.width
        moduli = naive.to_complex(factor).abs() if is_complex else factor.abs()
        penalty += (options.l2 * moduli.square() + options.n3 * moduli.pow(3)).sum(-1).mean()
    return penalty


def compute_reference_loss(model, weights, batch):
    options, is_head_query = model.options, batch.side is Side.HEAD
    vectors = naive.compute_entity_vectors(model, weights)

    def score_triples(triples):
        return naive.compute_scores(model, weights, torch.tensor(triples), is_head_query, vectors)

    columns = batch.anchors, batch.relations.expand_as(batch.anchors), batch.answers
    rows, total = torch.stack(columns, dim=-1).view(-1, 3).tolist(), 0
    for index, (anchor, r, answer) in enumerate(rows):
        if not batch.weights[index]:
            continue
        pool = batch.negatives[index * len(batch.negatives) // len(rows)].tolist()
        fact, *negatives = [
            (entity, r, anchor) if is_head_query else (anchor, r, entity)
            for entity in [answer, *pool]
        ]
        if len(batch.known_keys) > 1:
            negatives = [triple for triple in negatives if triple not in TRAINING_FACTS]
        scores = score_triples([fact, *negatives])
        total += naive.compute_loss(
            model.loss, model.logit_offset, scores[0], scores[1:], len(pool)
        )
        if options.relation_loss:
            h, _, t = fact
            scores = score_triples([(h, other, t) for other in range(len(GRAPH.relations))])
            total -= options.relation_loss * scores.log_softmax(0)[r]
        if options.l2 or options.n3:
            w = naive.gather_weights(weights, 2 * r + is_head_query if options.reciprocal else r)
            factors = vectors[anchor], vectors[answer], *map(w.get, model.penalty_scales)
            total += compute_reference_penalty(model, factors)
    return total / BATCH_SIZE


def assert_loss_and_gradients_match(model, weights, batch):
    expected_loss = compute_reference_loss(model, weights, batch)
    loss = model.compute_batch_loss(move_batch(batch, model.device))
    assert loss.item() == pytest.approx(expected_loss.item(), rel=2e-4)
    loss.backward()
    expected = compute_reference_gradients(expected_loss, weights)
    assert any(gradient.abs().max() > 1e-3 for gradient in expected.values())
    torch.testing.assert_close(collect_gradients(model), expected, atol=3e-4, rtol=1e-3)


def test_every_model_has_a_config_and_a_reference_formula():
    built_in = {name for name, cls in MODELS.items() if cls.__module__.startswith("tercet.")}
    assert built_in == set(list_choices("model"))
    assert set(EMBEDDING_MODELS) == set(naive.FORMULAS)


@for_each_variant
def test_scores_match_reference(name, options, device):
    model, weights = build_model(name, options, device)
    expected = naive.compute_scores(model, weights, GRAPH.train).float()
    scores = model.score_triples(GRAPH.train.to(device))
    torch.testing.assert_close(scores.cpu(), expected, atol=1e-3, rtol=1e-4)
    facts = GRAPH.test.to(device)
    for side in Side:
        triples = list_candidate_triples(GRAPH.test, side)
        expected = naive.compute_scores(model, weights, triples, side is Side.HEAD).float()
        scores = model.ranker()(facts[:, side.anchor_column], facts[:, 1], side).cpu()
        # Near zero, a distance computed from a matrix product has only half of its digits.
        torch.testing.assert_close(scores.flatten(), expected, atol=2e-3, rtol=1e-4)


@for_each_variant
def test_losses_and_gradients_match_reference(name, options, device):
    model, weights = build_model(name, options, device)
    for negatives, loss in NEGATIVES_AND_LOSSES:
        model.loss = loss
        for batch in sample_batch_per_side(model, negatives):
            assert_loss_and_gradients_match(model, weights, batch)


@pytest.mark.parametrize("reciprocal", [False, True])
@pytest.mark.parametrize("name", EMBEDDING_MODELS)
@for_each_device_type
def test_penalties_and_relation_loss_match_reference(name, reciprocal, device_type):
    options = {"l2": 0.03, "n3": 0.02, "relation_loss": 0.5, "reciprocal": reciprocal}
    model, weights = build_model(name, options, device_type)
    for batch in sample_batch_per_side(model, POOLED_NEGATIVES):
        assert_loss_and_gradients_match(model, weights, batch)


@pytest.mark.parametrize("name", EMBEDDING_MODELS)
@for_each_device_type
def test_chunked_loss_matches_reference(name, device_type):
    model, weights = build_model(name, {"relation_loss": 0.5}, device_type)
    model.step_memory_mb = 1e-4
    for negatives, loss in NEGATIVES_AND_LOSSES[::2]:
        model.loss = loss
        assert_loss_and_gradients_match(model, weights, sample_batch_per_side(model, negatives)[0])


@pytest.mark.parametrize("memory_mb", [1e-6, 3e-4, 64])
@pytest.mark.parametrize("name", EMBEDDING_MODELS)
@for_each_device_type
def test_ranks_match_brute_force_at_any_tile_size(name, memory_mb, device_type):
    model, weights = build_model(name, {}, device_type)
    expected = naive.compute_ranks(
        lambda triples, is_head_query: naive.compute_scores(model, weights, triples, is_head_query),
        GRAPH.test,
        GRAPH.get_facts_up_to_split("test"),
        len(GRAPH.entities),
    )
    raw, filtered, _ = torch.tensor(list(expected.values())).double().unbind(1)
    metrics = LinkPrediction(GRAPH, "test", memory_mb).run(model).metrics
    assert metrics["test/mr"] == pytest.approx(filtered.mean().item())
    assert metrics["test/mrr"] == pytest.approx((1 / filtered).mean().item())
    assert metrics["test/raw/mr"] == pytest.approx(raw.mean().item())


# PyTorch's sigmoid, in R-MeN's attention, rounds the last elements of an array differently.
@pytest.mark.parametrize("name", [name for name in EMBEDDING_MODELS if name != "rmen"])
@for_each_device_type
def test_entities_with_equal_vectors_tie(name, device_type):
    graph = make_random_graph(entities=301, facts=3000)
    model = MODELS[name](graph, dim=13).to(device_type)
    entity_vectors = model.entities.table.weight.detach()
    entity_vectors[:] = entity_vectors[0].clone()
    metrics = LinkPrediction(graph, "test").run(model).metrics
    assert metrics["test/raw/mr"] == (len(graph.entities) + 1) / 2
    assert metrics["test/tie_share"] == metrics["test/optimistic/mrr"] == 1


def test_dropout_applies_only_in_training():
    model, _ = build_model("distmult", {"dropout": 0.5})
    batch = sample_batch_per_side(model, NegativeSettings())[0]
    assert model.compute_batch_loss(batch) != model.compute_batch_loss(batch)
    assert torch.equal(model.score_triples(GRAPH.test), model.score_triples(GRAPH.test))


@for_each_device_type
def test_chunked_loss_reuses_dropout_mask_in_backward(device_type):
    """With every hinge active, the margin loss is linear in the output layer's weight."""
    model, _ = build_model("rmen", {"decoder_dropout": 0.5}, device_type)
    model.loss, model.step_memory_mb = Loss(name="margin", margin=50.0), 1e-4
    negatives = NegativeSettings(count=7, shared_by=8, mask_known=False)
    batch = sample_batch_per_side(model, negatives)[0]
    loss = model.compute_batch_loss(move_batch(batch, model.device))
    loss.backward()
    expected = (model.output.weight * model.output.weight.grad).sum() + 50 * batch.weights.sum()
    assert loss.item() == pytest.approx(expected.item(), abs=1e-4)


def test_loss_does_not_overwrite_the_output_of_a_custom_meet(device):
    """The backward pass of tanh reads its output. Multiplying by 1 gives the loss a copy of it."""

    class TanhDistMult(MODELS["distmult"]):
        copies_output = False

        def meet(self, query, candidates, side):
            scores = (query[0] @ candidates.mT).tanh()
            return scores * 1.0 if self.copies_output else scores

    gradients = []
    for copies_output in (False, True):
        torch.manual_seed(0)
        model = TanhDistMult(GRAPH, dim=7).to(device)
        model.copies_output = copies_output
        batch = sample_batch_per_side(model, POOLED_NEGATIVES)[0]
        model.compute_batch_loss(move_batch(batch, model.device)).backward()
        gradients.append(collect_gradients(model))
    torch.testing.assert_close(*gradients)


def test_overriding_the_batch_loss_resets_replayable():
    class DoubledLossMixin:
        def compute_batch_loss(self, batch):
            return 2 * super().compute_batch_loss(batch)

    class Overridden(DoubledLossMixin, MODELS["transe"]):
        pass

    class Redeclared(Overridden):
        replayable = True

    class Inherited(Redeclared):
        pass

    classes = MODELS["transe"], Overridden, Redeclared, Inherited
    assert [cls.replayable for cls in classes] == [True, False, True, True]
