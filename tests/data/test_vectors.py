import sys

import pytest
import torch

import tercet
from tercet.common.errors import TercetError
from tercet.config.composition import compose_config
from tercet.config.settings import RunSettings
from tercet.config.validation import validate_settings
from tercet.data.vectors import read_vectors, reduce_vectors
from tercet.pipeline.initialization import build_model
from tercet.readers import Source
from tests.support import make_graph

GRAPH = make_graph({"train": [("red_car", "r", "automobile"), ("__banana_1", "r", "red")]})


def build_distmult(*overrides):
    return build_model(
        GRAPH,
        validate_settings(RunSettings.parse(compose_config(["model=distmult", *overrides]))),
        False,
    )


@pytest.mark.parametrize("header", ["", "4 2\n", "\ufeff"])
def test_read_vectors_parses_glove_and_word2vec_text(header, tmp_path):
    path = tmp_path / "vectors.txt"
    path.write_text(f"{header}Red 9 9\r\nred 1 2 \n\ncar park 5 5\nCar 3 4\nbus 0 0\n", "utf-8")
    vectors = read_vectors(Source(path), {"red", "car", "banana"}, fold=True)
    assert {word: vector.tolist() for word, vector in vectors.items()} == {
        "red": [1, 2],
        "car": [3, 4],
    }


@pytest.mark.parametrize("line", ["car 1", "car 1 x", "car nan 1"])
def test_invalid_vector_error_has_line_number(line, tmp_path):
    (tmp_path / "v.txt").write_text(f"red 1 2\n{line}\n")
    with pytest.raises(TercetError, match=r"v\.txt, line 2"):
        read_vectors(Source(tmp_path / "v.txt"), {"red", "car"}, fold=True)


def test_entity_is_initialized_to_mean_of_word_vectors(tmp_path):
    (tmp_path / "v.txt").write_text("red 1 0\ncar 0 1\n")
    model = build_distmult(
        "entities=words",
        f"entities.vectors={tmp_path / 'v.txt'}",
        "model.dim=3",
        "entities.length=1",
    )
    vectors = dict(
        zip(GRAPH.entities, model.entities.get_first_rows(4)[:, :2].tolist(), strict=True)
    )
    assert (vectors["red"], vectors["red_car"]) == ([1, 0], [0.5, 0.5])


def test_reduce_vectors_fits_only_training_rows():
    vectors = torch.randn(60, 3) @ torch.randn(3, 12)
    reduced = reduce_vectors(torch.cat([vectors, torch.randn(5, 12) * 99]), 3, 60, 2.0)[:60]
    assert reduced.norm(dim=1).mean() == pytest.approx(2)
    ratios = torch.pdist(reduced) / torch.pdist(vectors)
    assert ratios.std() / ratios.mean() < 1e-3


def test_text_vectors_reflect_similarity_and_are_cached(monkeypatch):
    library = pytest.importorskip("sentence_transformers", reason="needs the text extra")
    try:
        vectors = build_distmult("entities=text").entities.get_first_rows(4)
    except TercetError as error:
        pytest.skip(f"needs the sentence encoder: {error}")
    banana, automobile, _, car = vectors
    assert car @ automobile > car @ banana
    monkeypatch.delattr(library, "SentenceTransformer")
    assert torch.equal(build_distmult("entities=text").entities.get_first_rows(4), vectors)


def test_missing_text_extra_error_names_the_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(TercetError, match=r"\[text\]"):
        tercet.train("demo", output=tmp_path, entities="text")
