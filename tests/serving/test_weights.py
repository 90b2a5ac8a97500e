"""The .npz export alone suffices to recompute scores."""

import json

import numpy as np
import pytest
import torch

import tercet
from tercet.common.errors import TercetError
from tercet.graph.graph import Side
from tercet.models.base import MODELS
from tercet.serving.checkpoint import save_checkpoint
from tests.serving import garden


def score_distmult(head, tail, weights):
    return (head * weights["r"] * tail).sum()


def score_complex(head, tail, weights):
    head, relation, tail = (
        real + 1j * imaginary
        for real, imaginary in (np.split(vector, 2) for vector in (head, weights["r"], tail))
    )
    return (head * relation * tail.conj()).sum().real


def score_transr(head, tail, weights):
    return -np.abs((head - tail) @ weights["M"] + weights["r"]).sum()


def score_lfm(head, tail, weights):
    return ((head @ weights["P"]) * weights["a"] * (tail @ weights["Q"])).sum()


def score_ntn(head, tail, weights):
    bilinear = np.einsum("i,ikj,j->k", head, weights["W"], tail)
    linear = head @ weights["V_head"] + tail @ weights["V_tail"] + weights["b"]
    return weights["u"] @ np.tanh(bilinear + linear)


FORMULAS = {
    "distmult": (score_distmult, {"word_vectors": True, "unit_inputs": True}),
    "complex": (score_complex, {}),
    "transr": (score_transr, {"relation_dim": 3}),
    "lfm": (score_lfm, {"factors": 5}),
    "ntn": (score_ntn, {"shared_weights": True}),
}


def export_model(model, directory):
    save_checkpoint(directory / "best.ckpt", model)
    tercet.load(directory / "best.ckpt").export_weights(directory / "weights.npz")
    with np.load(directory / "weights.npz") as archive:
        arrays = dict(archive)
    return json.loads(arrays.pop("metadata.json")), arrays


def select_weights(arrays, group, relation):
    weights = {}
    for key, array in arrays.items():
        prefix, _, name = key.partition("/")
        if prefix in (group, "shared"):
            weights[name] = array if prefix == "shared" else array[relation]
    return weights


@pytest.mark.parametrize("reciprocal", [False, True])
@pytest.mark.parametrize("name", FORMULAS)
def test_archive_reproduces_the_scores_of_both_sides(name, reciprocal, tmp_path):
    graph, (formula, options) = garden.make_garden_graph(), FORMULAS[name]
    model = MODELS[name](graph, dim=4, reciprocal=reciprocal, **options).eval()
    for parameter in model.parameters():
        parameter.data.normal_()
    metadata, arrays = export_model(model, tmp_path)
    assert (metadata["model"], metadata["labels"]) == (name, graph.labels)
    assert (metadata["entities"], metadata["relations"]) == (graph.entities, graph.relations)
    for side in Side:
        scores = []
        for head, relation, tail in graph.train.tolist():
            vectors, group = arrays["entities"][[head, tail]], "relations"
            if side is Side.HEAD and metadata["options"]["reciprocal"]:
                vectors, group = vectors[::-1], "reciprocal"
            scores.append(formula(*vectors, select_weights(arrays, group, relation)))
        expected = model.score_triples(graph.train, side=side)
        np.testing.assert_allclose(scores, expected, rtol=1e-4, atol=1e-4)


def test_archive_reproduces_the_scores_of_pair_factorization(tmp_path):
    model = MODELS["pair_mf"](garden.make_garden_graph(), dim=4)
    _, arrays = export_model(model, tmp_path)
    facts = arrays["train"]
    _, rows = np.unique(facts[:, ::2], axis=0, return_inverse=True)
    products = arrays["state/pairs.weight"][rows] * arrays["state/columns.weight"][facts[:, 1]]
    expected = model.score_triples(torch.from_numpy(facts))
    np.testing.assert_allclose(products.sum(1), expected, atol=1e-6)


@pytest.mark.parametrize("name", sorted(MODELS))
def test_archive_contains_every_parameter(name, tmp_path):
    model = MODELS[name](garden.make_garden_graph())
    for parameter in model.parameters():
        parameter.data.normal_()
    _, arrays = export_model(model, tmp_path)
    exported_values = np.concatenate([array.ravel() for array in arrays.values()])
    samples = [parameter.detach().ravel()[[0, -1]].numpy() for parameter in model.parameters()]
    assert np.isin(samples, exported_values).all()


def test_archive_contains_the_rules_and_never_overwrites_the_checkpoint(tmp_path):
    model = garden.make_rule_model(garden.make_garden_graph())
    _, arrays = export_model(model, tmp_path)
    assert arrays["rules/weight"].tolist() == model.rules.weight.tolist()
    with pytest.raises(TercetError, match="is an input"):
        tercet.load(tmp_path / "best.ckpt").export_weights(tmp_path / "best.ckpt")
