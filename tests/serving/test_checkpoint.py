import json
import shutil
from pathlib import Path

import pytest
import torch

import tercet
from tercet.common.errors import TercetError
from tests.support import ROOT

STORED = ROOT / "tests/stored"


@pytest.mark.parametrize("directory", sorted(STORED.glob("format-*")), ids=lambda path: path.name)
def test_earlier_checkpoint_format_loads_and_resumes(directory, tmp_path):
    directory = shutil.copytree(directory, tmp_path / "stored")  # resuming marks it as superseded
    expected = json.loads((directory / "judged.json").read_text())
    triples = [(row["head"], row["relation"], row["tail"]) for row in expected]
    rows = tercet.load(directory / "best.ckpt").judge(triples).to_dicts()
    assert rows == [pytest.approx(row, abs=1e-5) for row in expected]
    config = json.loads((directory / "results.json").read_text())["config"]
    options = config | {
        "resume": directory / "last.ckpt",
        "data.path": STORED / "facts.tsv",
        "trainer.max_epochs": 3,
    }
    run = tercet.train("folder", "ntn", output=tmp_path, entities="words", options=options)
    assert len(run.results["history"]) == 3


class FileCreator:
    """Creates `path` if it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_invalid_checkpoint_raises_and_runs_no_code(demo_run, tmp_path):
    raw_bytes, valid_content = demo_run.checkpoint.read_bytes(), torch.load(demo_run.checkpoint)
    corrupted_bytes = bytearray(raw_bytes)
    corrupted_bytes[len(raw_bytes) // 2] ^= 1
    invalid_contents = [
        (raw_bytes[: len(raw_bytes) // 2], "truncated"),
        (bytes(corrupted_bytes), "damaged"),
        (b"", "truncated"),
        (b"head\trelation\ttail\n", "not a Tercet checkpoint"),
        ({"state_dict": {}, "format": 1}, "not a Tercet checkpoint"),
        (torch.zeros(3), "not a Tercet checkpoint"),
        (valid_content | {"config": FileCreator(tmp_path / "ran")}, "not a Tercet checkpoint"),
        (valid_content | {"format": 4}, "format 4, newer"),
        (valid_content | {"model": {"name": "os.system", "options": {}}}, "not registered"),
        (valid_content | {"entities": '["too", "few"]'}, "do not fit together"),
        (valid_content | {"entities": valid_content["entities"][1:]}, "do not fit together"),
    ]
    for content, message in invalid_contents:
        path = tmp_path / "bad.ckpt"
        path.write_bytes(content) if isinstance(content, bytes) else torch.save(content, path)
        with pytest.raises(TercetError, match=message):
            tercet.load(path)
    assert not (tmp_path / "ran").exists()
    with pytest.raises(TercetError, match="No such file"):
        tercet.load(tmp_path / "absent.ckpt")
