"""Evaluation and prediction on inference graphs, with a model whose scores are known."""

import json

import pytest
import torch

import tercet
from tercet.cli.main import main
from tercet.common.errors import TercetError
from tercet.data.loading import load_graph
from tercet.data.settings import DataSettings
from tercet.graph.graph import Side
from tercet.graph.index import TripleIndex
from tercet.models import Model
from tercet.pipeline.evaluate import run_evaluation
from tercet.results.file import read_results
from tests.support import (
    decode_triples,
    get_benchmark_config,
    make_frame,
    make_random_splits,
    write_splits,
    write_tsv,
)


class ReverseLookupModel(Model, name="test_mirror"):
    """Scores (h, r, t) as 1 if the observed graph contains (t, r, h), and otherwise as 0."""

    inductive = True

    def score_triples(self, triples):
        index = TripleIndex(self.graph.train, len(self.graph.entities), len(self.graph.relations))
        return index.contains_triples(triples.flip(1)).float()

    def ranker(self, entities=None):
        def score_candidates(anchors, relations, side):
            candidates = torch.arange(entities or len(self.graph.entities))
            columns = torch.broadcast_tensors(anchors[:, None], relations[:, None], candidates)
            triples = torch.stack(columns if side is Side.TAIL else columns[::-1], dim=2)
            return self.score_triples(triples.view(-1, 3)).view(len(anchors), -1)

        return score_candidates


# Without r0, so that the inference graph's relation ids differ from the model's.
INFERENCE_SPLITS = {
    "train": [("p", "r2", "q"), ("q", "r1", "s"), ("s", "r1", "t"), ("t", "other", "p")],
    "valid": [("t", "r1", "p")],
    "test": [("q", "r2", "p"), ("t", "r1", "q")],
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("inductive")
    write_splits(root / "old", make_random_splits())
    options = {"data.inference_path": write_splits(root / "new", INFERENCE_SPLITS)}
    return tercet.train(root / "old", ReverseLookupModel, output=root / "run", options=options)


def evaluate_run(run, output_directory, **data):
    stored_options = {key: run.results["config"][key] for key in ("imports", "trainer", "logger")}
    options = {"checkpoint": run.checkpoint, "tasks": None, "data": data, "evaluation": {}}
    run_evaluation(stored_options | options, output_directory)
    return read_results(output_directory)


def test_inference_graph_is_ranked_and_recorded_in_protocol(run):
    # (t, r1, ?) has p filtered, s above and t tied; (?, r1, q) has s above, and p and q tied.
    assert run.metrics["test/mr"] == (1 + 1 + 2.5 + 3) / 4
    assert run.results["protocol"]["test_graph"] == {
        "origin": str(run.directory.parent / "new"),
        "entities": 4,
        "entities_in_training": 0,
        "observed_facts": 3,
        "test_facts": 2,
        "negatives": "generated",
    }
    assert any("Set aside 1 facts" in note for note in run.results["notes"])


def test_evaluate_uses_stored_or_overridden_inference_graph(run, tmp_path):
    repeated_results = evaluate_run(run, tmp_path / "again")
    assert repeated_results["metrics"].items() <= run.metrics.items()
    assert repeated_results["protocol"]["test_graph"] == run.results["protocol"]["test_graph"]
    other_directory = write_splits(
        tmp_path / "other", INFERENCE_SPLITS | {"test": INFERENCE_SPLITS["test"][:1]}
    )
    other_results = evaluate_run(run, tmp_path / "second", inference_path=str(other_directory))
    assert other_results["metrics"]["test/mr"] == 1
    hashes = (
        results["provenance"]["data_hashes"]["inference"]
        for results in (repeated_results, other_results)
    )
    assert len(set(hashes)) == 2


def test_test_fact_with_unknown_relation_is_rejected(run, tmp_path):
    other_directory = write_splits(
        tmp_path / "other", INFERENCE_SPLITS | {"test": [("p", "r22", "q")]}
    )
    with pytest.raises(TercetError, match="r22"):
        evaluate_run(run, tmp_path / "run", inference_path=str(other_directory))


def test_predictions_use_graph_argument(run, tmp_path, capsys):
    file = write_tsv(tmp_path / "facts.tsv", INFERENCE_SPLITS["train"])
    for graph in (
        file,
        run.directory.parent / "new",
        make_frame(INFERENCE_SPLITS["train"]),
        INFERENCE_SPLITS["train"],
    ):
        model = tercet.load(run.checkpoint, graph=graph)
        assert model.score([("q", "r2", "p"), ("p", "r2", "q")]) == [1, 0]
    main(f"predict {run.checkpoint} --graph {file} --head s --relation r1 --json".split())
    answers = json.loads(capsys.readouterr().out)
    assert answers[0]["tail"] == "q"
    assert {answer["tail"] for answer in answers} == {"p", "q"}  # t is known, and s is the head
    with pytest.raises(SystemExit, match="is an input"):
        main(f"predict {run.checkpoint} --graph {file} --head s --relation r1 -o {file}".split())


def test_embedding_model_rejects_inference_graph(demo_run):
    with pytest.raises(TercetError, match="only the entities that it was trained on"):
        tercet.load(demo_run.checkpoint, graph=INFERENCE_SPLITS["train"])


def test_unseen_share_removes_test_entities_from_training():
    full_graph = load_graph(DataSettings(name="demo"))
    graph = load_graph(DataSettings(name="demo", unseen_share=0.1))
    inference_graph = graph.inference
    test_facts = decode_triples(inference_graph, inference_graph.test)
    unseen_entities = {name for head, _, tail in test_facts for name in (head, tail)}
    assert len(test_facts) == round(len(full_graph.test) / 10)
    assert set(test_facts) < set(decode_triples(full_graph, full_graph.test))
    assert not unseen_entities & set(graph.entities)
    facts = set(decode_triples(full_graph, full_graph.train))
    assert set(decode_triples(inference_graph, inference_graph.train)) == facts
    assert set(decode_triples(graph, graph.train)) == {
        (h, r, t) for h, r, t in facts if not unseen_entities & {h, t}
    }
    assert len(inference_graph.get_facts_up_to_split("test")) == len(
        full_graph.get_facts_up_to_split("test")
    )


@pytest.mark.parametrize(("name", "expected_sizes"), [("fb237_v1", (1_093, 1_993, 205))])
def test_grail_benchmark_pair_loads_by_name(name, expected_sizes):
    get_benchmark_config(f"{name}_ind")
    graph = load_graph(
        DataSettings.parse(get_benchmark_config(name) | {"inference_path": f"{name}_ind"})
    )
    inference_graph = graph.inference
    assert (
        len(inference_graph.entities),
        len(inference_graph.train),
        len(inference_graph.test),
    ) == expected_sizes
    assert inference_graph.relations == graph.relations
