"""Every model through the Python API, on two generated graphs that were not used for tuning."""

import gc
import tempfile
from pathlib import Path

import tercet
from benchmarks.baseline_specs import MODELS_WITH_BASELINE, get_matching_overrides
from benchmarks.common import (
    COMPARISON_OVERRIDES,
    measure_min_seconds,
    merge_overrides,
    run_in_new_process,
    time_call,
)
from benchmarks.scale import generate_splits
from tercet.config.composition import compose_config, list_choices
from tercet.data.loading import load_graph
from tercet.data.settings import DataSettings
from tercet.models import MODELS, EmbeddingModel
from tercet.pipeline.train import run_training
from tercet.results.file import read_results

SIZES = {"small": (10_000, 1_000), "large": (200_000, 20_000)}  # (triples, entities)
TRAINING_FACT_COUNT = 200_000  # over all epochs of an embedding model
MODEL_OVERRIDES = {
    "rule_only": ["rules.effort=0.1"],
    "hybrid": ["model.minutes=0.5"],
    "rmen": ["pretrain=null", "tasks=[classify]", "trainer.max_epochs=1"],
    "drum": ["negatives.side=either"],
    "neural_lp": ["negatives.side=either"],
    "pair_mf": ["inject=none"],
}


def measure_model(model_name, data_directory, triple_count):
    base_overrides = f"model={model_name}", "data=folder", f"data.path={data_directory}"
    overrides = ["evaluation.sample=20", "trainer.progress=false", "trainer.max_epochs=1"]
    if issubclass(MODELS[model_name], EmbeddingModel):
        epoch_overrides = (
            f"trainer.max_epochs={TRAINING_FACT_COUNT // triple_count}",
            "trainer.patience=null",
        )
        overrides += [*COMPARISON_OVERRIDES, *get_matching_overrides(model_name), *epoch_overrides]
    config = compose_config(
        merge_overrides(*base_overrides, *overrides, *MODEL_OVERRIDES.get(model_name, ()))
    )
    gc.collect()  # the first full collection after the imports would outlast a short epoch
    run_directory = data_directory / model_name
    run_training(config, run_directory)
    cost = read_results(run_directory)["cost"]
    predictor, load_seconds = time_call(tercet.load, run_directory / "best.ckpt")
    facts = [
        [predictor.entities[head], predictor.relations[relation], predictor.entities[tail]]
        for head, relation, tail in predictor.model.graph.train[:2000].tolist()
    ]
    return {
        "run s": cost["wall_s"],
        "triples/s": cost["train_triples_per_s"] or "",
        "queries/s": cost["rank_queries_per_s"] or "",
        "load ms": 1000 * load_seconds,
        "predict ms": 1000 * measure_min_seconds(lambda: predictor.predict(*facts[0][:2]), 2),
        "scored/s": len(facts) / measure_min_seconds(lambda: predictor.score(facts), 1),
        "peak MB": cost["peak_rss_mb"],
    }


def measure_all_models():
    # A top-level import of PyKEEN would add to the peak memory of `measure_model`.
    from benchmarks.baselines import measure_baseline_throughput

    for size, (triple_count, entity_count) in SIZES.items():
        with tempfile.TemporaryDirectory() as temporary_directory:
            data_directory = Path(temporary_directory)
            generate_splits(data_directory, triple_count, entity_count)
            graph = load_graph(DataSettings(path=temporary_directory))
            for model_name in list_choices("model"):
                row = run_in_new_process(measure_model, model_name, data_directory, triple_count)
                ratios = {"train ratio": "", "rank ratio": ""}
                if model_name in MODELS_WITH_BASELINE:
                    baseline = measure_baseline_throughput(model_name, graph, seconds=1.5)
                    ratios["train ratio"] = row["triples/s"] / baseline.training
                    ratios["rank ratio"] = row["queries/s"] / baseline.ranking
                yield {"model": model_name, "graph": size} | row | ratios
