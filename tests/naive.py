"""Reference implementations of every embedding model's formula, the losses and ranking.

A formula takes (h, t, w, options) and scores one triple per row. `h` and `t` are [n, width]. Each
weight in `w` is [n, ...], gathered per triple, or has no leading dimension if all relations share
it.
"""

from functools import partial
from typing import NamedTuple

import torch
from torch import einsum
from torch.nn.functional import conv2d, layer_norm, logsigmoid


def to_complex(vectors):
    return torch.complex(*vectors.chunk(2, dim=-1))


def apply_matrix(vectors, matrix):
    return vectors @ matrix if matrix.dim() == 2 else einsum("ni,nij->nj", vectors, matrix)


def normalize_inputs(vectors, options):
    return vectors / vectors.norm(dim=-1, keepdim=True) if options.unit_inputs else vectors


def score_residual(residual, options):
    return -torch.linalg.vector_norm(residual, ord=options.norm, dim=-1)


def score_distmult(h, t, w, options):
    return (h * w["r"] * t).sum(-1)


def score_complex(h, t, w, options):
    return (to_complex(h) * to_complex(w["r"]) * to_complex(t).conj()).real.sum(-1)


def score_analogy(h, t, w, options):
    r, k = w["r"], options.dim - options.dim // 4 * 2
    real_scores = score_distmult(h[:, :k], t[:, :k], {"r": r[:, :k]}, options)
    return real_scores + score_complex(h[:, k:], t[:, k:], {"r": r[:, k:]}, options)


def score_bilinear(h, t, w, options):
    return (apply_matrix(h, w["W"]) * t).sum(-1)


def score_lfm(h, t, w, options):
    return ((h @ w["P"]) * w["a"] * (t @ w["Q"])).sum(-1)


def score_unstructured(h, t, w, options):
    return score_residual(h - t, options)


def score_transe(h, t, w, options):
    return score_residual(h + w["r"] - t, options)


def score_transh(h, t, w, options):
    def project_entity(e):
        return e - (w["normal"] * e).sum(-1, keepdim=True) * w["normal"]

    return score_residual(project_entity(h) + w["r"] - project_entity(t), options)


def score_transr(h, t, w, options):
    return score_residual(apply_matrix(h, w["M"]) + w["r"] - apply_matrix(t, w["M"]), options)


def score_se(h, t, w, options):
    return score_residual(apply_matrix(h, w["A"]) - apply_matrix(t, w["B"]), options)


def score_rotate(h, t, w, options):
    return score_residual(to_complex(h) * (1j * w["phase"]).exp() - to_complex(t), options)


def score_slm(h, t, w, options, bilinear_term=0):
    hidden = bilinear_term + apply_matrix(h, w["V_head"]) + apply_matrix(t, w["V_tail"]) + w["b"]
    return (normalize_inputs(w["u"], options) * hidden.tanh()).sum(-1)


def score_ntn(h, t, w, options):
    equation = "ni,ikj,nj->nk" if options.shared_weights else "ni,nikj,nj->nk"
    return score_slm(h, t, w, options, einsum(equation, h, w["W"], t))


def score_sme(g, h, t, w, options):
    """`g(e, r, w, branch)` is the model's function of an entity and a relation, without bias."""
    r = normalize_inputs(w["r"], options)
    left, right = g(h, r, w, "left") + w["b_left"], g(t, r, w, "right") + w["b_right"]
    return (left * right).sum(-1)


def combine_linear(e, r, w, branch):
    return e @ w[f"E_{branch}"] + r @ w[f"R_{branch}"]


def combine_hadamard(e, r, w, branch):
    return (e @ w[f"E_{branch}"]) * (r @ w[f"R_{branch}"])


def combine_bilinear(e, r, w, branch):
    return einsum("nk,kji,nj->ni", r, w[f"T_{branch}"], e)


def update_memory(memory, vectors, w, options):
    """Return R-MeN's `memory` [n, N, k] after it reads `vectors` [n, width], as published."""

    def apply_linear(x, name):
        return x @ w[f"cell.{name}.weight"].T + w.get(f"cell.{name}.bias", 0)

    def apply_norm(x, name):
        return layer_norm(x, x.shape[-1:], w[f"cell.{name}.weight"], w[f"cell.{name}.bias"])

    x = apply_linear(vectors, "embed").unsqueeze(1)
    z = torch.cat([memory, x], dim=1)
    qkv = apply_linear(z, "qkv")
    if options.form == "code":
        qkv = apply_norm(qkv, "qkv_norm")
    q, k, v = (part.unflatten(2, (options.heads, -1)).transpose(1, 2) for part in qkv.chunk(3, 2))
    attention = ((q @ k.mT / options.head_size**0.5).softmax(3) @ v).transpose(1, 2).flatten(2)
    hidden = z = apply_norm((x if options.form == "paper" else z) + attention, "norms.0")
    for depth in range(options.mlp_layers):
        hidden = apply_linear(hidden.relu() if depth else hidden, f"mlp.{depth}")
    update = apply_norm(z + hidden, "norms.1")[:, : options.slots]
    if not options.gating:
        return update
    gates = apply_linear(x, "input_gates") + apply_linear(memory.tanh(), "memory_gates")
    input_gate, forget_gate = gates.chunk(2, dim=2)
    return input_gate.sigmoid() * update.tanh() + (forget_gate + 1).sigmoid() * memory


def score_rmen(h, t, w, options):
    states = [h, w["r"], t]
    if options.memory:
        memory = torch.eye(options.slots, options.heads * options.head_size).to(h)
        memory = memory.expand(len(h), -1, -1)
        for position, vectors in enumerate([h, w["r"], t]):
            inputs = vectors + w["positions"][position] if options.positions else vectors
            memory = update_memory(memory, inputs, w, options)
            states[position] = memory.flatten(1)
    features = states[0] * states[1] * states[2]
    if options.decoder == "cnn":
        filters = w["filters"].permute(2, 0, 1).unsqueeze(1)
        responses = conv2d(torch.stack(states, dim=2).unsqueeze(1), filters, w["filter_bias"])
        features = responses.relu().squeeze(3).max(2).values
    return features @ w["output.weight"][0] + w["output.bias"]


FORMULAS = {
    "analogy": score_analogy,
    "bilinear": score_bilinear,
    "complex": score_complex,
    "distmult": score_distmult,
    "hadamard": partial(score_sme, combine_hadamard),
    "itere": score_analogy,
    "kale": score_transe,
    "lfm": score_lfm,
    "ntn": score_ntn,
    "rescal": score_bilinear,
    "rmen": score_rmen,
    "rotate": score_rotate,
    "rule_transe": score_transe,
    "rule_transh": score_transh,
    "rule_transr": score_transr,
    "se": score_se,
    "slm": score_slm,
    "sme_bilinear": partial(score_sme, combine_bilinear),
    "sme_linear": partial(score_sme, combine_linear),
    "transe": score_transe,
    "transh": score_transh,
    "transr": score_transr,
    "unstructured": score_unstructured,
}


def compute_entity_vectors(model, weights):
    """Return the entity vectors [E, width]. `weights` is a copy of the model's parameters."""
    vectors = weights.get("entities.table.weight", 0)
    if model.entities.words is not None:
        table, word_ids = weights["entities.words.weight"], model.entities.vocabulary
        bags = [[word_ids[word] for word in name.split("_")] for name in model.graph.entities]
        vectors = vectors + torch.stack([table[bag].mean(0) for bag in bags])
    return normalize_inputs(vectors, model.options)


def gather_weights(weights, relations):
    """Return the `w` argument of a formula, for the relation ids `relations`."""
    w = {}
    for key, weight in weights.items():
        group, *subkeys = key.split(".")
        if group in ("shared", "per_relation"):
            w[subkeys[0]] = weight[0] if group == "shared" else weight[relations]
        elif group != "entities":
            w[key] = weight
    return w


def compute_scores(model, weights, triples, is_head_query=False, vectors=None):
    """Return the scores of `triples` [n, 3] as answers to their tail query or head query."""
    vectors = compute_entity_vectors(model, weights) if vectors is None else vectors
    h, r, t = triples.unbind(1)
    if model.options.reciprocal:
        h, r, t = (t, 2 * r + 1, h) if is_head_query else (h, 2 * r, t)
    return FORMULAS[model.name](vectors[h], vectors[t], gather_weights(weights, r), model.options)


def compute_loss(settings, logit_offset, positive_score, negative_scores, sampled_count):
    """Return one fact's loss. `negative_scores` are the unmasked of `sampled_count` negatives."""
    if settings.name == "margin":
        violations = (settings.margin - positive_score + negative_scores).clamp_min(0)
        return violations.sum() / sampled_count
    if settings.name == "softmax":
        logits = torch.cat([positive_score[None] - (settings.margin or 0), negative_scores])
        return -(logits / settings.temperature).log_softmax(0)[0]
    shift = logit_offset if settings.margin is None else settings.margin
    negative_losses = -logsigmoid(-negative_scores - shift)
    negative_weights = 1 / sampled_count
    if settings.name == "self_adversarial":
        negative_weights = (negative_scores.detach() / settings.temperature).softmax(0)
    return -logsigmoid(positive_score + shift) + (negative_weights * negative_losses).sum()


class Ranks(NamedTuple):
    raw: float
    filtered: float
    optimistic: int  # filtered, with ties resolved in the fact's favour


def compute_ranks(score_triples, facts, known_facts, entity_count):
    """Return {(fact index, is head query): Ranks}, by brute force.

    `score_triples` takes (triples, is_head_query).
    """
    known_facts, ranks = set(map(tuple, known_facts.tolist())), {}
    for index, fact in enumerate(map(tuple, facts.tolist())):
        for column, is_head_query in ((2, False), (0, True)):
            triples = [(*fact[:column], e, *fact[column + 1 :]) for e in range(entity_count)]
            score_list = score_triples(torch.tensor(triples), is_head_query).tolist()
            scores = dict(zip(triples, score_list, strict=True))
            fact_score = scores.pop(fact)
            raw = list(scores.values())
            filtered = [score for triple, score in scores.items() if triple not in known_facts]
            optimistic_rank = 1 + sum(score > fact_score for score in filtered)
            ranks[index, is_head_query] = Ranks(
                raw=1 + sum(score > fact_score for score in raw) + raw.count(fact_score) / 2,
                filtered=optimistic_rank + filtered.count(fact_score) / 2,
                optimistic=optimistic_rank,
            )
    return ranks
