"""No metric is reported on facts that a starting checkpoint has learned."""

import json
import shutil

import pytest
import torch

import tercet
from tercet.common.errors import TercetError
from tercet.config.composition import compose_config
from tercet.graph.graph import SplitPolicy
from tercet.pipeline.evaluate import run_evaluation
from tercet.serving.checkpoint import load_checkpoint
from tercet.sweeps.jobs import JOB_FILE, JobDirectories, run_job
from tests.stored.write_runs import GRAPH_FILE, STORED_DIRECTORY
from tests.support import decode_triples, load_results, make_random_splits, write_splits, write_tsv

FACTS = make_random_splits(entities=40, facts=720)["train"]
SMALL_OPTIONS = {"model.dim": 4, "trainer.max_epochs": 1, "trainer.progress": False}


def train_distmult(data, output_directory, options=None, **arguments):
    options = SMALL_OPTIONS | (options or {})
    return tercet.train(data, "distmult", output=output_directory, options=options, **arguments)


def read_facts(checkpoint_path):
    """Return the sets of training facts and of held-out facts, as triples of names."""
    checkpoint = load_checkpoint(checkpoint_path)
    graph = checkpoint.model.graph
    return set(decode_triples(graph, graph.train)), set(decode_triples(graph, checkpoint.held_out))


def unpack_stored_run(name, directory):
    shutil.unpack_archive(STORED_DIRECTORY / f"runs-92b94f4/{name}.tar.xz", directory)
    return directory


def get_hashes(results):
    return results["provenance"]["data_hashes"]


def test_init_on_extended_file_keeps_held_out_facts(tmp_path):
    first_run = train_distmult(write_tsv(tmp_path / "old.tsv", FACTS[:500]), tmp_path / "first")
    grown_file = write_tsv(tmp_path / "new.tsv", FACTS)
    second_run = train_distmult(grown_file, tmp_path / "second", init=first_run.checkpoint)
    learned_facts, first_held_out = read_facts(first_run.checkpoint)
    _, held_out = read_facts(second_run.checkpoint)
    assert first_held_out < held_out and not learned_facts & held_out


def test_learned_facts_stay_in_train_across_init_evaluate_and_resume(tmp_path):
    split_options = {"data.split_seed": 1}
    first_run = train_distmult(
        write_tsv(tmp_path / "a.tsv", FACTS[:300]), tmp_path / "first", split_options
    )
    second_file = write_tsv(tmp_path / "b.tsv", FACTS[300:])
    second_run = train_distmult(second_file, tmp_path / "second", init=first_run.checkpoint)
    learned_facts = read_facts(first_run.checkpoint)[0] | read_facts(second_run.checkpoint)[0]
    shutil.rmtree(first_run.directory)
    full_file = write_tsv(tmp_path / "c.tsv", FACTS)
    assert (
        learned_facts
        & read_facts(train_distmult(full_file, tmp_path / "without_init").checkpoint)[1]
    )
    third_run = train_distmult(full_file, tmp_path / "third", init=second_run.checkpoint)
    assert not learned_facts & read_facts(third_run.checkpoint)[1]
    assert any("more in train" in note for note in third_run.results["notes"])

    shutil.rmtree(second_run.directory)
    defaults = compose_config(["trainer.progress=false"])
    options = {key: defaults[key] for key in ("imports", "trainer", "logger", "tasks")}
    options |= {"checkpoint": third_run.checkpoint, "data": {}, "evaluation": {}}
    run_evaluation(options, tmp_path / "evaluated")
    assert (
        load_results(tmp_path / "evaluated")["metrics"]["test/mrr"] == third_run.metrics["test/mrr"]
    )
    resumed_run = train_distmult(
        full_file, tmp_path / "resumed", resume=third_run.directory / "last.ckpt"
    )
    assert resumed_run.metrics == third_run.metrics


def test_init_is_rejected_if_checkpoint_learned_test_facts(tmp_path):
    splits = make_random_splits()
    leaking_splits = splits | {"train": splits["train"] + splits["test"], "test": splits["valid"]}
    first_run = train_distmult(write_splits(tmp_path / "a", leaking_splits), tmp_path / "first")
    with pytest.raises(TercetError, match="trained on 20 of this run's valid and test facts"):
        train_distmult(
            write_splits(tmp_path / "b", splits), tmp_path / "second", init=first_run.checkpoint
        )
    learned_file = write_tsv(tmp_path / "learned.tsv", splits["train"])
    with pytest.raises(TercetError, match="has learned 200 of the 200 facts"):
        train_distmult(learned_file, tmp_path / "third", init=first_run.checkpoint)


def test_legacy_init_chain_is_followed_by_path(tmp_path):
    splits = make_random_splits()
    leaking_splits = splits | {"train": splits["train"] + splits["test"], "test": splits["valid"]}
    first_run = train_distmult(write_splits(tmp_path / "a", leaking_splits), tmp_path / "first")
    data = write_splits(tmp_path / "b", splits)
    content = torch.load(train_distmult(data, tmp_path / "second").checkpoint)
    content["split_policy"] = {"method": "permutation"}  # as after migration
    content["config"]["init"] = str(first_run.checkpoint)
    torch.save(content, tmp_path / "earlier.ckpt")
    with pytest.raises(TercetError, match="would inflate its results"):
        train_distmult(data, tmp_path / "third", init=tmp_path / "earlier.ckpt")


def test_legacy_init_keeps_its_split_or_its_facts_in_train(tmp_path):
    stored_directory = unpack_stored_run("distmult", tmp_path / "stored")
    data, init = STORED_DIRECTORY / GRAPH_FILE, stored_directory / "best.ckpt"
    same_data_run = train_distmult(data, tmp_path / "same", init=init)
    assert get_hashes(same_data_run.results) == get_hashes(load_results(stored_directory))
    learned_facts, held_out = read_facts(init)
    grown_file = write_tsv(tmp_path / "grown.tsv", [*learned_facts, *held_out, *FACTS])
    grown_data_run = train_distmult(grown_file, tmp_path / "grown", init=init)
    assert grown_data_run.results["protocol"]["split_method"] == "hash"
    assert not learned_facts & read_facts(grown_data_run.checkpoint)[1]


@pytest.mark.parametrize(("rules", "name"), [("file", "rules.txt"), ("checkpoint", "best.ckpt")])
def test_legacy_rules_keep_their_split(rules, name, tmp_path):
    stored_directory = unpack_stored_run("rule_only", tmp_path / "stored")
    data, options = STORED_DIRECTORY / GRAPH_FILE, {"rules.path": stored_directory / name}
    run = tercet.train(data, "rule_only", output=tmp_path / "run", rules=rules, options=options)
    assert get_hashes(run.results) == get_hashes(load_results(stored_directory))


def test_legacy_precision_curve_uses_stored_split(tmp_path):
    checkpoint = unpack_stored_run("rule_only", tmp_path / "stored") / "best.ckpt"
    options = {"data.path": str(STORED_DIRECTORY / GRAPH_FILE)}
    curve = tercet.precision_curve(checkpoint, tercet.load(checkpoint).rules(), options)
    assert curve["in_test"].max() > 0


def test_new_job_of_legacy_sweep_uses_stored_split(tmp_path):
    stored_directory = unpack_stored_run("distmult", tmp_path / "stored")
    values = SMALL_OPTIONS | {"data.path": str(STORED_DIRECTORY / GRAPH_FILE)}
    config = compose_config(["model=distmult", "data=folder"], values)
    first_job = JobDirectories(tmp_path / "sweep").assign_job(config, [], "", str)
    assert JobDirectories(tmp_path / "sweep").split_method == SplitPolicy().method
    record = json.loads((first_job.directory / JOB_FILE).read_text())
    del record["split_method"]
    (first_job.directory / JOB_FILE).write_text(json.dumps(record))
    job = JobDirectories(tmp_path / "sweep").assign_job(config | {"seed": 1}, [], "", str)
    run_job(job.config, job.directory)
    assert get_hashes(load_results(job.directory)) == get_hashes(load_results(stored_directory))
