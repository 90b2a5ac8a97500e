"""Click logs, from files to a reranked list."""

import json
import random
import zipfile

import polars as pl
import pytest
import torch

import tercet
from tercet.cli.main import main
from tercet.common.errors import TercetError
from tercet.config.composition import compose_config
from tercet.data import loading
from tercet.data.downloads import Download
from tercet.data.settings import DataSettings
from tercet.pipeline.preparation import load_dataset
from tercet.search.lists import ResultLists
from tercet.search.ranking import compute_click_ranks
from tercet.serving.checkpoint import load_checkpoint
from tercet.training.negatives import NegativeSettings
from tests.support import get_benchmark_config, load_weights, make_epoch_loader

WORDS_BY_TOPIC = {
    "animal": "jungle prey fur hunt claws spotted",
    "car": "engine wheels sedan fuel speed dealer",
    "music": "guitar strings amplifier chords album tour",
}
TOPICS = list(WORDS_BY_TOPIC)
COLUMNS = ["list", "query", "user", "document", "rank", "clicked", "text"]


def generate_text(topic, rng):
    return " ".join(rng.choices(WORDS_BY_TOPIC[topic].split(), k=12))


def generate_log(list_count=300, seed=0):
    """Users issue the same queries, see new documents in a random order, and click their topic."""
    rng, rows = random.Random(seed), []
    for list_index in range(list_count):
        user_topic, query = rng.choice(TOPICS), rng.choice(["jaguar", "mustang"])
        user = f"{user_topic} fan {rng.randrange(2)}"
        for rank, topic in enumerate(rng.sample(TOPICS, 3), 1):
            document, text = f"{seed}/{list_index}/{rank}", generate_text(topic, rng)
            clicked = int(topic == user_topic)
            rows.append((f"s{list_index}", query, user, document, rank, clicked, text))
    return pl.DataFrame(rows, COLUMNS, orient="row")


def load_log(path, **settings):
    return load_dataset(DataSettings(kind="clicks", path=str(path), topics=3, **settings))


def train_on_clicks(data, model, output_directory, **options):
    options = {"data.topics": 6, "data.batch_size": 32, "trainer.max_epochs": 12} | options
    return tercet.train(data, model, clicks=True, output=output_directory, options=options)


@pytest.mark.parametrize("model", ["rmen", "transe", "ntn", "distmult"])
def test_rerank_personalizes_a_shared_query_by_user_topic(model, tmp_path):
    run = train_on_clicks(generate_log(), model, tmp_path, **{"model.dim": 16})
    assert run.metrics["test/engine/mrr"] < 0.75 < 0.95 < run.metrics["test/mrr"]
    texts = [generate_text(topic, random.Random(1)) for topic in TOPICS]
    for topic in TOPICS:
        results = run.model.rerank("a new query", f"{topic} fan 0", TOPICS, texts)
        assert (results[0]["document"], results[0]["rank"]) == (topic, 1)
    unknown_user_results = run.model.rerank("jaguar", "nobody", TOPICS, texts)
    assert [row["document"] for row in unknown_user_results] == TOPICS


def test_rerank_command_reproduces_test_mrr(tmp_path, capsys):
    logs = {split: generate_log(60, seed) for seed, split in enumerate(("train", "valid", "test"))}
    run = train_on_clicks(logs, "transe", tmp_path / "run", **{"trainer.max_epochs": 1})
    logs["test"].drop("clicked").write_csv(tmp_path / "new.csv")
    capsys.readouterr()
    main(["rerank", str(run.checkpoint), str(tmp_path / "new.csv"), "--json"])
    ranks = {row["document"]: row["rank"] for row in json.loads(capsys.readouterr().out)}
    clicked_documents = logs["test"].filter(pl.col("clicked") == 1)["document"]
    mrr = sum(1 / ranks[document] for document in clicked_documents) / 60
    assert mrr == pytest.approx(run.metrics["test/mrr"])


def test_weights_and_blend_are_independent_of_test_split(tmp_path):
    logs = {"train": generate_log(40), "valid": generate_log(20, 1)}
    first_path, second_path = (
        train_on_clicks(
            logs | {"test": generate_log(9, seed)}, "ntn", tmp_path / str(seed)
        ).checkpoint
        for seed in (2, 3)
    )
    first_weights, second_weights = load_weights(first_path), load_weights(second_path)
    entity_count = 2 + 3 * (40 + 20)  # the queries, and the documents of train and valid
    for key, weight in first_weights.items():
        rows = slice(entity_count) if key.startswith("entities") else ...
        assert torch.equal(weight[rows], second_weights[key][rows]), key
    first_blend, second_blend = (
        load_checkpoint(path).model.extras["search"]["blend"] for path in (first_path, second_path)
    )
    assert torch.equal(first_blend, second_blend)


def test_file_format_variants_load_the_same_graph(tmp_path):
    log = generate_log(20)
    log.write_csv(tmp_path / "log.tsv", separator="\t")
    log.write_parquet(tmp_path / "log.parquet")
    spreadsheet_log = log.select(reversed(COLUMNS)).with_columns(
        pl.col("rank") - 1, pl.col("clicked").replace_strict({1: "TRUE", 0: ""})
    )
    text = spreadsheet_log.rename(str.title).write_csv(separator=";", line_terminator="\r\n")
    (tmp_path / "spreadsheet.csv").write_bytes(f"\ufeffMarch clicks\r\n\r\n{text}".encode())
    renamed_log = log.drop("rank").rename({"clicked": "hit", "document": "url"})
    renamed_log.write_csv(tmp_path / "renamed.csv")
    expected = load_log(tmp_path / "log.tsv").hashes
    assert load_log(tmp_path / "log.parquet").hashes == expected
    assert load_log(tmp_path / "spreadsheet.csv").hashes == expected
    columns = ["query", "user", "url", "hit"]
    assert load_log(tmp_path / "renamed.csv", columns=columns).hashes == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("query,user,document\nq,u,d", "needs a column named 'clicked'"),
        ("query,user,page,clicked\nq,u,d,1", "needs one column named 'document'"),
        ("query,user,document,clicked\nq,u,d,1\nq,u,d,0", "line 3: this document occurs twice"),
        ("query,user,document,clicked\nq,u,d,maybe", "line 2: clicked is not"),
        ("query,user,document,clicked,rank\nq,u,d,1,top", "line 2: the rank is not"),
        ("list,query,user,document,clicked\n1,q,u,d,1\n1,q,v,e,0", "line 3: the user differs"),
        ("query,user,document,clicked\nq,u,d,0", "has no click"),
        ("query,user,document,clicked\nq,u,d,1", "too few"),
    ],
)
def test_invalid_log_raises_error_naming_the_cause(text, message, tmp_path):
    (tmp_path / "log.csv").write_text(text)
    with pytest.raises(TercetError, match=message):
        load_log(tmp_path / "log.csv")


def test_compute_click_ranks_matches_brute_force():
    torch.manual_seed(0)
    list_ids, scores = torch.arange(50).repeat_interleave(6), torch.randint(3, (300,)).double()
    clicked = (torch.rand(300) < 0.2) | (torch.arange(300) % 6 == 0)
    expected = []
    for list_scores, is_clicked in zip(scores.view(50, 6), clicked.view(50, 6), strict=True):
        click_score, unclicked_scores = list_scores[is_clicked].max(), list_scores[~is_clicked]
        higher_count = (unclicked_scores > click_score).sum().item()
        tie_count = (unclicked_scores == click_score).sum().item()
        expected.append(1 + higher_count + tie_count / 2)
    lists = ResultLists(triples=None, list_ids=list_ids, ranks=None, clicked=clicked)
    assert compute_click_ranks(scores, lists).tolist() == expected


def test_listed_negatives_are_the_unclicked_results(tmp_path):
    generate_log(30).write_csv(tmp_path / "log.csv")
    graph = load_log(tmp_path / "log.csv")
    negatives = NegativeSettings(name="listed", shared_by=1, side="tail")
    ((batch,),) = make_epoch_loader(graph, negatives, 100, by_relation=False)
    pairs = torch.stack([batch.anchors, batch.relations], dim=2).view(-1, 2).tolist()
    sampled_triples = {
        (query, user, document)
        for (query, user), pool in zip(pairs, batch.negatives.tolist(), strict=True)
        for document in pool
    }
    assert sampled_triples == set(map(tuple, graph.train_negatives.tolist()))


def write_search17_files(directory):
    """Write a dataset in which user `u-i` clicks topic i, and return its vectors by name."""
    rng, topic_vectors = random.Random(0), torch.eye(200)
    vectors = {f"u-{user}": topic_vectors[user] for user in range(3)}
    for split in ("train", "dev", "test"):
        lines = []
        for list_index in range(90):
            user, name = list_index % 3, f"{split}{list_index}"
            vectors[f"q-{name}"] = torch.rand(200) / 200
            topics = rng.sample(range(3), 3)
            click_rank = topics.index(user) + 1
            lines.append(f"sq-{name} r-{click_rank} q-{name} u-{user} d-{name}-{user}")
            for rank, topic in enumerate(topics, 1):
                vectors[f"d-{name}-{topic}"] = topic_vectors[topic] + torch.rand(200) / 50
                if topic != user:
                    lines.append(f"sq-{name} r-{rank} d-{name}-{topic}")
        (directory / f"sample_{split}.200.txt").write_text("\n".join(lines))

    def format_vectors(prefix):
        return "".join(
            f"{name} {' '.join(map(str, vector.tolist()))}\n"
            for name, vector in vectors.items()
            if name.startswith(prefix)
        )

    (directory / "query2vec.200.init").write_text(format_vectors("q-"))
    (directory / "user2vec.200.init").write_text(format_vectors("u-"))
    with zipfile.ZipFile(directory / "doc2vec.200.zip", "w") as archive:
        archive.writestr("doc2vec.200.init", format_vectors("d-"))
    return vectors


def test_search17_vector_files_initialize_frozen_embeddings(tmp_path, monkeypatch):
    data_directory = tmp_path / "search17"
    data_directory.mkdir()
    file_vectors = write_search17_files(data_directory)
    monkeypatch.setenv("TERCET_DATA", str(tmp_path))
    downloads = {f"search17/{path.name}": Download("", "") for path in data_directory.iterdir()}
    monkeypatch.setattr(loading, "read_manifest", lambda: downloads)
    options = {"model.dim": 200, "trainer.max_epochs": 2}
    run = tercet.train("search17-vectors", "transe", output=tmp_path / "run", options=options)
    assert run.metrics["test/mrr"] == 1
    names, embeddings = run.model.vectors()
    actual, expected = embeddings[names.index("document:d-train0-0")], file_vectors["d-train0-0"]
    torch.testing.assert_close(actual / actual[0], expected / expected[0])
    results = run.model.rerank(
        "new", "u-2", ["a", "b", "c"], vectors=torch.eye(200)[:3], query_vector=[0.002] * 200
    )
    assert results[0]["document"] == "c"


@pytest.mark.parametrize("model", ["frequency", "rmen"])
def test_search17_mrr_is_at_least_the_engine_mrr(model, tmp_path):
    graph = load_dataset(DataSettings.parse(get_benchmark_config("search17")))
    assert [len(lists) for lists in graph.lists.values()] == [5_658, 1_148, 1_210]
    run = tercet.train("search17", model, output=tmp_path, trainer={"max_epochs": 1})
    assert run.metrics["test/engine/mrr"] == pytest.approx(0.559, abs=5e-4)
    assert run.metrics["test/engine/hits@1"] == pytest.approx(0.385, abs=5e-4)
    assert run.metrics["test/mrr"] >= run.metrics["test/engine/mrr"]


def test_click_data_defaults_to_listed_negatives():
    assert compose_config(["model=se", "data=clicks"])["negatives"]["name"] == "listed"


def test_split_with_several_files_loads_all_lists(tmp_path):
    for name, list_count in (("a", 20), ("b", 30), ("valid", 5)):
        generate_log(list_count, seed=list_count).write_csv(tmp_path / f"{name}.csv")
    files = {"train": ["a.csv", "b.csv"], "valid": "valid.csv"}
    list_ids = load_log(tmp_path, files=files).lists["train"].list_ids
    assert list_ids.bincount().tolist() == [3] * 50
    with pytest.raises(TercetError, match="user_vectors takes one file"):
        load_log(tmp_path, files=files | {"user_vectors": ["a.csv", "b.csv"]})
