"""A small graph with opaque ids, labels and types."""

from dataclasses import replace

import torch

from tercet.evaluation.suite import EvaluationSuite
from tercet.models import DistMult
from tercet.models.symbolic.rule_only import RuleOnly
from tercet.rules.language import Rules
from tercet.serving.checkpoint import save_checkpoint
from tests.support import make_graph

PLANTS = [f"P{index}" for index in range(24)]
BEDS = [f"B{index}" for index in range(4)]
DEPARTURE = ("P0", "r1", "P5")  # the only tail of r1 that is not a bed
FACTS = [
    *((plant, "r1", BEDS[index % 4]) for index, plant in enumerate(PLANTS)),
    *((plant, "r2", PLANTS[index + 4]) for index, plant in enumerate(PLANTS[:-4])),
    ("P1", "r2", "U0"),
    DEPARTURE,
]
VALID = [("P8", "r1", "B0"), ("P9", "r1", "B1"), ("P10", "r2", "P14"), ("P11", "r2", "P15")]
LABELS = {name: f"Plant {name[1:]}" for name in PLANTS} | {
    "P0": "Basil",
    "P1": "Rose",
    "P2": "Mint",
    "P3": "Mint",
    "P4": "Sage",
    "P5": "SAGE",
    "P6": "P7",
    "P20": "=1+1",
    "P21": "a\tb\nc\x1b[2J\x9b1m",
    "P22": '"quoted',
    "P23": "?",
    "B0": "North bed",
    "B1": "Rose",
    "B2": "South bed",
}
TYPES = {name: ["Plant", "Thing"] for name in PLANTS} | {name: ["Bed", "Thing"] for name in BEDS}
TYPES |= {name: ["Herb", "Plant", "Thing"] for name in PLANTS[12:18]}
RELATION_LABELS = ["grows in", "shades"]


def make_garden_graph(labels=LABELS, types=TYPES):
    graph = make_graph({"train": [fact for fact in FACTS if fact not in VALID], "valid": VALID})
    return replace(
        graph,
        labels=labels and [labels.get(name, "") for name in graph.entities],
        types=types and [types.get(name, []) for name in graph.entities],
        relation_labels=labels and RELATION_LABELS,
    )


def save_calibrated_model(model, path):
    model.calibrate(EvaluationSuite(model.graph))
    save_checkpoint(path, model)
    return path


def make_embedding_model(graph):
    torch.manual_seed(0)
    return DistMult(graph, dim=4)


def make_rule_model(graph):
    """Its rules are r1(X, "B0") <= r2(A, X), and r1(X, Y) <= r2(A, X), r1(A, Y)."""
    model, bed = RuleOnly(graph), graph.entities.index("B0")
    model.rules = Rules.build([0, 0], [[3, 0], [3]], answer=[-1, bed], weight=[0.9, 0.3])
    return model
