"""The commands work with a checkpoint of a plain Lightning Trainer, whose config is empty."""

import json

import pytest
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import ModelCheckpoint

import tercet
from tercet.data import GraphDataModule
from tercet.models import DistMult
from tercet.models.verdicts import VERDICTS_KEY
from tests.support import make_random_graph, make_random_splits, write_tsv

FACTS = make_random_splits()["train"][:5]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    data = GraphDataModule(make_random_graph())
    callback = ModelCheckpoint(tmp_path_factory.mktemp("plain"), monitor="val/mrr", mode="max")
    trainer = Trainer(max_epochs=2, accelerator="cpu", logger=False, callbacks=[callback])
    trainer.fit(DistMult(data.graph, dim=4), datamodule=data)
    predictor = tercet.load(callback.best_model_path)
    assert predictor.config == {} and VERDICTS_KEY in predictor.model.extras
    return callback.best_model_path


def test_predict_and_score_agree(checkpoint, run_command, tmp_path):
    query = "--relation", FACTS[0][1], "--tail", FACTS[0][2]
    (answer,) = json.loads(run_command("predict", checkpoint, *query, "--top", 1, "--json"))
    triples_path = write_tsv(tmp_path / "triples.tsv", [(answer["head"], *FACTS[0][1:])])
    (row,) = json.loads(run_command("score", checkpoint, triples_path, "--json"))
    assert answer["probability"] == pytest.approx(row["probability"])


def test_export_writes_every_entity(checkpoint, run_command):
    assert run_command("export", checkpoint).splitlines()[0] == "23 4"


def test_rules_are_extracted(checkpoint, run_command, tmp_path):
    run_command("rules", checkpoint, "rules.method=truth", "-o", tmp_path / "rules.txt")
    assert "(X, Y) <= " in (tmp_path / "rules.txt").read_text()


def test_commands_that_need_a_run_explain_it(checkpoint, run_command, tmp_path):
    with pytest.raises(SystemExit, match="plain Lightning Trainer"):
        run_command("rules", checkpoint, "--curve", tmp_path / "curve.tsv")
    log_path = write_tsv(tmp_path / "log.tsv", [("query", "user", "document"), "qud"])
    with pytest.raises(SystemExit, match="not trained on a click log"):
        run_command("rerank", checkpoint, log_path)
