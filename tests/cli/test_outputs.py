"""No command overwrites a protected file, and a failed write gives a message."""

import errno
import io
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import tercet
from tercet.common.errors import TercetError
from tercet.serving.predictor import Predictor
from tercet.serving.protection import check_output_path, list_config_files
from tests.support import make_frame, make_random_splits, write_splits, write_tsv

SPLITS = make_random_splits()
CHECKPOINT = "run/best.ckpt"
COMMANDS = {
    "predict": ["predict", CHECKPOINT, "--head", "a0_b0", "--relation", "r0", "-o"],
    "score": ["score", CHECKPOINT, "triples.tsv", "-o"],
    "export": ["export", CHECKPOINT, "-o"],
    "rerank": ["rerank", CHECKPOINT, "triples.tsv", "-o"],
    "rules": ["rules", CHECKPOINT, "-o"],
    "curve": ["rules", CHECKPOINT, "--curve"],
    "mine": ["mine", "data", "rules=typed", "-o"],
    "report": ["report", "run", "-o"],
}
PROTECTED = ["data/train.csv", "data/test.tsv", CHECKPOINT, "run/last.ckpt", "run/results.json"]


@pytest.fixture(scope="module")
def project_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("project")
    data = write_splits(directory / "data", {split: SPLITS[split] for split in ("valid", "test")})
    make_frame(SPLITS["train"]).write_csv(data / "train.csv")
    write_tsv(directory / "triples.tsv", SPLITS["test"])
    options = {"trainer.max_epochs": 1, "model.dim": 4}
    tercet.train(data, "distmult", output=directory / "run", options=options)
    return directory


@pytest.fixture(autouse=True)
def enter_project_directory(project_directory, monkeypatch):
    monkeypatch.chdir(project_directory)


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize("command", COMMANDS)
def test_command_refuses_protected_files_before_computing(
    command, link, run_command, tmp_path, monkeypatch
):
    for method in ("predict", "judge", "vectors", "rerank_parsed_log", "rules"):
        monkeypatch.delattr(Predictor, method)
    monkeypatch.setattr("tercet.pipeline.mining.load_rules", None)
    monkeypatch.setattr("tercet.reports.report.compare_runs", None)
    expected = read_files()
    suffix = ".csv" if command == "report" else ".txt"
    for index, name in enumerate(PROTECTED):
        output_path = tmp_path / f"link{index}{suffix}" if link else name
        if link:
            link(Path(name).resolve(), output_path)
        with pytest.raises(SystemExit, match=r"Choose another output|[Uu]se (one of )?\."):
            run_command(*COMMANDS[command], output_path)
    assert read_files() == expected


def test_files_of_unrelated_runs_are_refused(run_command, tmp_path):
    other_run = shutil.copytree("run", tmp_path / "other")
    messages_by_path = {
        shutil.copy(CHECKPOINT, tmp_path / "model.tsv"): "is a checkpoint",
        shutil.copy("run/results.json", tmp_path / "copy.json"): "holds the results of a run",
        other_run / "outcomes.npz": "is a file of a run",
        other_run / "job.json": "is a file of a run",
        tmp_path / "new.ckpt": "has the suffix of a checkpoint",
        tmp_path: "is not a regular file",
    }
    for output_path, message in messages_by_path.items():
        with pytest.raises(SystemExit, match=message):
            run_command(*COMMANDS["predict"], output_path, "--format", "tsv")


def test_save_refuses_protected_files():
    expected = read_files()
    for rule_set in (tercet.mine("data", "typed"), tercet.load(CHECKPOINT).rules()[:3]):
        for name in PROTECTED:
            with pytest.raises(TercetError, match="Choose another output path"):
                rule_set.save(name)
    assert read_files() == expected


def test_benchmark_rule_and_vector_files_of_a_config_are_protected(tmp_path, monkeypatch):
    monkeypatch.setenv("TERCET_DATA", str(tmp_path))
    paths = [write_tsv(tmp_path / name, []) for name in ("set/all.tgz", "rules.txt", "glove.txt")]
    config = {
        "data": {"path": None, "files": {"train": ["set/all.tgz#train.txt"]}},
        "rules": {"path": str(paths[1])},
        "entities": {"vectors": str(paths[2])},
    }
    for path in paths:
        with pytest.raises(TercetError, match="is an input"):
            check_output_path(path, list_config_files(config))


def test_earlier_outputs_are_replaced_even_in_run_and_data_directories(run_command, tmp_path):
    link = tmp_path / "link.json"
    link.symlink_to(tmp_path / "target.json")
    output_paths = [Path("run/answers.json"), Path("data/answers.json"), tmp_path / "results.json"]
    for output_path in (*output_paths, link):
        for top in (1, 2):
            run_command(*COMMANDS["predict"], output_path, "--top", top)
        assert len(pl.read_json(output_path.resolve())) == 2
    assert link.is_symlink()


@pytest.mark.parametrize("name", ["p.html", "p.xlsx", "p.tsv.gz"])
@pytest.mark.parametrize("command", [name for name in COMMANDS if name != "report"])
def test_unsupported_suffix_is_refused(command, name, run_command, tmp_path):
    with pytest.raises(SystemExit, match=f"the suffix {Path(name).suffix} is not supported"):
        run_command(*COMMANDS[command], tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_explicit_format_accepts_any_suffix(run_command, tmp_path):
    run_command(*COMMANDS["score"], tmp_path / "scores.out", "--json")
    assert len(pl.read_json(tmp_path / "scores.out")) == len(SPLITS["test"])


class FullDisk(io.BytesIO):
    def write(self, content):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    writelines = write


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(("score", f"out.{suffix}") for suffix in ("tsv", "csv", "json", "parquet")),
        *(("export", "out.txt"), ("mine", "out.txt"), ("report", "out.md")),
    ],
)
def test_full_disk_gives_a_message_and_keeps_the_previous_file(
    command, name, run_command, tmp_path, monkeypatch
):
    output_path = tmp_path / name
    output_path.write_text("previous")
    open_path = Path.open

    def open_on_full_disk(path, *arguments, **options):
        return FullDisk() if path.suffix == ".partial" else open_path(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_on_full_disk)
    with pytest.raises(SystemExit, match=f"Cannot write .*{name}: No space left"):
        run_command(*COMMANDS[command], output_path)
    assert output_path.read_text() == "previous"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize(
    "arguments", [["inspect", "data"], ["score", CHECKPOINT, "triples.tsv"], ["reproduce"]]
)
def test_full_standard_output_gives_a_message(arguments):
    with Path("/dev/full").open("wb") as stream:
        command = [sys.executable, "-m", "tercet", *arguments]
        process = subprocess.run(command, stdout=stream, stderr=subprocess.PIPE, text=True)
    assert process.returncode == 1
    assert re.search("^Error: Cannot write .*: No space left", process.stderr, re.MULTILINE)
    assert "Traceback" not in process.stderr
