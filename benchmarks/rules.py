"""Rule mining and ranking with default settings, and the reading and writing of rule files."""

import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np

from benchmarks.common import run_in_new_process, run_train_script, time_call
from benchmarks.scale import generate_splits
from tercet.rules.language import MEASURES, NONE, Rules
from tercet.rules.reading import read_rules
from tercet.rules.writing import format_anyburl_rules, format_tercet_rules

RULE_COUNT = 10**6


def mine_and_rank(name, *data_overrides):
    results, seconds = time_call(
        run_train_script, "model=rule_only", "tasks=[link]", *data_overrides
    )
    return {
        "data": name,
        "rules": f"{results['rules']['count']:,}",
        "test MRR": f"{results['metrics']['test/mrr']:.4f}",
        "s, launch to exit": seconds,
        "queries/s": results["cost"]["rank_queries_per_s"],
        "peak MB": results["cost"]["peak_rss_mb"],
    }


def measure_mining():
    for name in ("wn18rr", "fb122", "fb15k-237", "fb15k"):
        yield mine_and_rank(name, f"data={name}")
    with tempfile.TemporaryDirectory() as directory:
        run_in_new_process(generate_splits, Path(directory), 2_720_000, 145_000)
        yield mine_and_rank("generated", "data=folder", f"data.path={directory}")


def generate_rules(entity_count, relation_count):
    """Return random rules in the miner's proportions: 20% paths of length 3, 80% with constants."""
    generator = np.random.default_rng(0)
    is_path = generator.random(RULE_COUNT) < 0.2
    directed_relations = generator.integers(2 * relation_count, size=(RULE_COUNT, 4))
    directed_relations[~is_path, 2:] = NONE
    answer, end = np.where(is_path, NONE, generator.integers(entity_count, size=(2, RULE_COUNT)))
    measures = {name: generator.uniform(0.01, 1, RULE_COUNT) for name in ("weight", *MEASURES[1:])}
    columns = {
        "support": generator.integers(2, 99, RULE_COUNT),
        "precision": generator.random((RULE_COUNT, 2)),
    }
    return Rules.build(
        directed_relations[:, 0],
        directed_relations[:, 1:],
        answer=answer,
        end=end,
        **measures,
        **columns,
    )


def measure_rule_files():
    """Write and read RULE_COUNT rules whose names are as long as Freebase's."""
    entities = [f"/m/0{index:05x}" for index in range(15_000)]
    relations = [
        f"/award/award_nominee/nominations./award/nomination/{index}" for index in range(237)
    ]
    rules = generate_rules(len(entities), len(relations))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "rules.txt")
        for format_name, format_rules in (
            ("tercet", format_tercet_rules),
            ("anyburl", format_anyburl_rules),
        ):
            start_time = perf_counter()
            with path.open("wb") as stream:
                stream.writelines(format_rules(rules, entities, relations))
            write_seconds = perf_counter() - start_time
            parsed, read_seconds = time_call(read_rules, path, entities, relations)
            assert (parsed.rules.body == rules.body).all()
            megabytes = path.stat().st_size / 2**20
            yield {
                "format": format_name,
                "write s": write_seconds,
                "read s": read_seconds,
                "MB": megabytes,
            }
