"""Generated graphs with skewed degrees, up to ten million triples."""

import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np
import polars as pl
import psutil
import torch

import tercet
from benchmarks.common import (
    COMPARISON_OVERRIDES,
    measure_min_seconds,
    run_in_new_process,
    run_train_script,
)
from tercet.common.memory import get_peak_rss_mb
from tercet.data.loading import load_graph
from tercet.data.settings import DataSettings

HELD_OUT_COUNT = 1000  # facts in each of valid and test


def generate_splits(directory, triple_count, entity_count):
    """Write splits in which every entity occurs, and the i-th has a degree of about c i^(-2/3)."""
    random, row_count = np.random.default_rng(0), triple_count + 2 * HELD_OUT_COUNT

    def sample_skewed_ids(id_count):
        return (random.random(row_count) ** 3 * id_count).astype(np.int64)

    heads = sample_skewed_ids(entity_count)
    heads[:entity_count] = random.permutation(entity_count)
    ids = pl.DataFrame(
        {"head": heads, "relation": sample_skewed_ids(100), "tail": sample_skewed_ids(entity_count)}
    )
    triples = ids.select(
        head=pl.format("entity_{}", "head"),
        relation=pl.format("relation_{}", "relation"),
        tail=pl.format("entity_{}", "tail"),
    )
    splits = {
        "train": triples[:triple_count],
        "valid": triples[triple_count:-HELD_OUT_COUNT],
        "test": triples[-HELD_OUT_COUNT:],
    }
    for split, rows in splits.items():
        rows.write_csv(directory / f"{split}.tsv", separator="\t", include_header=False)


def write_node_table(path, entity_count):
    """A label and one of ten types for each entity of `generate`."""
    index = pl.int_range(entity_count)
    nodes = pl.select(
        id=pl.format("entity_{}", index),
        name=pl.format("Entity number {}", index),
        type=pl.format("type_{}", index % 10),
    )
    nodes.write_csv(path, separator="\t")


def measure_training(triple_count, entity_count, directory):
    """The `cost` section of results.json for one epoch on a generated graph."""
    run_in_new_process(generate_splits, directory, triple_count, entity_count)
    overrides = "model=distmult", "data=folder", f"data.path={directory}", "trainer.max_epochs=1"
    return run_train_script(
        *overrides,
        *COMPARISON_OVERRIDES,
        "evaluation.sample=100",
        output_directory=directory / "run",
    )["cost"]


def measure_step_time():
    for entity_count in (10_000, 100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as directory:
            cost = measure_training(1_000_000, entity_count, Path(directory))
        yield {
            "entities": f"{entity_count:,}",
            "ms per step": 512_000 / cost["train_triples_per_s"],
        }


def measure_loading(directory, use_pykeen=False):
    """The seconds that loading takes, and the megabytes that it adds at its peak."""
    if use_pykeen:
        from pykeen.triples import TriplesFactory
    initial_mb, start_time = psutil.Process().memory_info().rss / 2**20, perf_counter()
    if use_pykeen:
        TriplesFactory.from_path(directory / "train.tsv")
    else:
        load_graph(DataSettings(path=str(directory)))
    return perf_counter() - start_time, get_peak_rss_mb() - initial_mb


def measure_queries(checkpoint):
    """Seconds for a top-10 query and for a pass over the entity table, and a file's query rate."""
    model = tercet.load(checkpoint)
    table = model.vectors()[1]
    query_seconds = measure_min_seconds(lambda: model.predict("entity_5", "relation_0"), 10)
    scan_seconds = measure_min_seconds(lambda: torch.mv(table, table[0]), 10)
    queries = [(name, "relation_0", None) for name in model.entities[: 2 * HELD_OUT_COUNT]]
    query_rate = len(queries) / measure_min_seconds(lambda: model.predict_many(queries), 1)
    return query_seconds, scan_seconds, query_rate


def measure_large_graphs():
    for triple_count in (1_000_000, 10_000_000):
        entity_count = triple_count // 10
        with tempfile.TemporaryDirectory() as name:
            directory = Path(name)
            cost = measure_training(triple_count, entity_count, directory)
            load_seconds, load_mb = run_in_new_process(measure_loading, directory)
            pykeen_seconds, pykeen_mb = run_in_new_process(measure_loading, directory, True)
            query_seconds, scan_seconds, query_rate = run_in_new_process(
                measure_queries, directory / "run/best.ckpt"
            )
            write_node_table(directory / "nodes.tsv", entity_count)
            node_table_seconds, _ = run_in_new_process(measure_loading, directory)
        yield {
            "triples": f"{triple_count:,}",
            "load s": load_seconds,
            "load MB": load_mb,
            "load with node table s": node_table_seconds,
            "PyKEEN's load s": pykeen_seconds,
            "PyKEEN's load MB": pykeen_mb,
            "triples/s": cost["train_triples_per_s"],
            "training peak MB": cost["peak_rss_mb"],
            "query ms": 1000 * query_seconds,
            "table pass ms": 1000 * scan_seconds,
            "file queries/s": query_rate,
            "evaluator's queries/s": cost["rank_queries_per_s"],
        }
