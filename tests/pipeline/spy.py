"""A module for `imports` that logs each process's stages to ./events.jsonl."""

import json
import os
import signal
from pathlib import Path

from tercet.data import vectors
from tercet.pipeline import preparation, train

_load_graph = preparation.load_graph
_load_rules = preparation.load_rules
_read_vectors = vectors._read_vectors
_fit_and_test = train.fit_and_test
FATAL_SEED = 13  # a job with this seed is killed, as by the out-of-memory killer


def log_event(event, **details):
    with Path("events.jsonl").open("a") as events:
        events.write(json.dumps({"event": event, "pid": os.getpid(), **details}) + "\n")


def load_graph(*arguments):
    log_event("graph")
    return _load_graph(*arguments)


def read_vectors(*arguments):
    log_event("vectors")
    return _read_vectors(*arguments)


def load_rules(settings, data, graph, seed):
    log_event("rules", effort=settings.effort, seed=seed)
    graph.notes.append("A note on the rules.")
    return _load_rules(settings, data, graph, seed)


def fit_and_test(config, *arguments):
    log_event("fit", config=config, rank=os.environ.get("RANK"))
    if config["seed"] == FATAL_SEED:
        os.kill(os.getpid(), signal.SIGKILL)
    return _fit_and_test(config, *arguments)


preparation.load_graph = load_graph
preparation.load_rules = load_rules
vectors._read_vectors = read_vectors
train.fit_and_test = fit_and_test
