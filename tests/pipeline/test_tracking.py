"""wandb logging, checked by reading the files of offline runs."""

import json
import os
import socket
import struct
import subprocess
import sys
from itertools import product

import pytest
from wandb.proto.wandb_internal_pb2 import Record

from tests.support import load_results, make_random_splits, run_script, write_splits

BLOCK_SIZE, HEADER_SIZE = 2**15, 7
FULL_RECORD, LAST_FRAGMENT = 1, 4  # the fragment types that end a record


def read_records(run_directory):
    """Parse an offline run's log. It has LevelDB's format: record fragments within blocks."""
    (log_path,) = run_directory.glob("wandb/offline-run-*/*.wandb")
    content, offset, record_bytes = log_path.read_bytes(), HEADER_SIZE, b""
    while offset + HEADER_SIZE <= len(content):
        if (remaining_block_bytes := -offset % BLOCK_SIZE) < HEADER_SIZE:
            offset += remaining_block_bytes
        _, length, fragment_type = struct.unpack_from("<IHB", content, offset)
        offset += HEADER_SIZE + length
        record_bytes += content[offset - length : offset]
        if fragment_type in (FULL_RECORD, LAST_FRAGMENT):
            yield Record.FromString(record_bytes)
            record_bytes = b""


def read_messages(run_directory, field):
    records = read_records(run_directory)
    return [getattr(record, field) for record in records if record.HasField(field)]


def decode_items(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_sweep_overrides_preset_and_logs_one_grouped_run_per_job(tmp_path):
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("WANDB_")
    }
    # No API key, and as the server a loopback port that refuses any attempt to connect.
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        environment |= {
            "HOME": str(tmp_path),
            "NETRC": str(tmp_path / "none"),
            "WANDB_BASE_URL": f"http://127.0.0.1:{closed_socket.getsockname()[1]}",
        }
        write_splits(tmp_path / "data", make_random_splits())
        file_overrides = [f"data.files.{split}={split}.tsv" for split in ("train", "valid", "test")]
        run_script(
            "train.py", "-m", "model=ntn", "data=fb13", "data.path=data", *file_overrides,
            "loss=margin,softmax", "negatives=uniform", "entities=free", "logger=wandb",
            "trainer.devices=1,2", "trainer.accelerator=cpu", "trainer.max_epochs=2",
            "model.dim=8", "hydra.sweep.dir=sweep", cwd=tmp_path, env=environment,
        )  # fmt: skip
    run_ids = set()
    for job, (loss, devices) in enumerate(product(["margin", "softmax"], [1, 2])):
        run_directory = tmp_path / f"sweep/{job}"
        results = load_results(run_directory)
        config = results["config"]
        groups = [config[group]["name"] for group in ("loss", "negatives", "entities")]
        assert groups == [loss, "uniform", "free"]
        assert results["provenance"]["hardware"]["processes"] == devices
        run = read_messages(run_directory, "run")[0]
        run_ids.add(run.run_id)
        assert run.run_group == f"{tmp_path.name}/sweep"
        assert run.display_name == f"loss={loss} trainer.devices={devices}"
        assert decode_items(run.config.update).items() >= config.items()
        *rows, final_row, table_row = (
            decode_items(row.item) for row in read_messages(run_directory, "history")
        )
        logged_losses = [row["train/loss"] for row in rows if "train/loss" in row]
        assert logged_losses == [epoch["train/loss"] for epoch in results["history"]]
        assert {name: final_row[name] for name in results["metrics"]} == pytest.approx(
            results["metrics"]
        )
        (files_directory,) = run_directory.glob("wandb/offline-run-*/files")
        table = json.loads((files_directory / table_row["per_relation.path"]).read_text())
        logged_metrics = {
            row[0]: dict(zip(table["columns"][1:], row[1:], strict=True)) for row in table["data"]
        }
        assert logged_metrics == results["per_relation"]
        assert [message.exit_code for message in read_messages(run_directory, "exit")] == [0]
    assert len(run_ids) == 4


def test_failed_job_logs_nonzero_exit_code(tmp_path):
    grid = "-m optimizer=sgd optimizer.lr=1e30,0.1 model.dim=8 trainer.max_epochs=1 logger=wandb"
    offline_overrides = "logger.mode=offline", "hydra.sweep.dir=."
    run_script("train.py", *grid.split(), *offline_overrides, cwd=tmp_path, check=False)
    exit_codes = [
        [message.exit_code for message in read_messages(tmp_path / job, "exit")] for job in "01"
    ]
    assert exit_codes == [[1], [0]]


@pytest.fixture
def wandb_environment(tmp_path):
    """An empty home directory, and as the server a loopback port that refuses connections."""
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("WANDB_", "XDG_"))
    }
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        yield environment | {
            "HOME": str(tmp_path),
            "NETRC": str(tmp_path / ".netrc"),
            "WANDB_BASE_URL": f"http://127.0.0.1:{closed_socket.getsockname()[1]}",
            "WANDB_ERROR_REPORTING": "false",
        }


SELECT_MODE_PROGRAM = """
import subprocess, sys, wandb
from tercet.common.errors import TercetError
from tercet.config.settings import LoggerSettings
from tercet.pipeline.tracking import select_mode

for command in sys.argv[1:]:
    arguments = [sys.executable, "-m", "wandb", *command.split()]
    subprocess.run(arguments, capture_output=True, check=True)
    for mode in ("auto", "online", "offline"):
        try:
            print(select_mode(LoggerSettings(mode=mode)), end=" ")
        except TercetError:
            print("error", end=" ")
    print()
    wandb.teardown()
"""


def test_select_mode_follows_wandb_commands(wandb_environment, tmp_path):
    expected_modes = {  # for logger.mode=auto, online and offline
        "--version": "offline error offline",
        f"login --no-verify {'0' * 40}": "online online offline",
        "offline": "offline error offline",
        "online": "online online offline",
        "disabled": "disabled error offline",
    }
    command = [sys.executable, "-c", SELECT_MODE_PROGRAM, *expected_modes]
    process = subprocess.run(
        command, capture_output=True, text=True, cwd=tmp_path, env=wandb_environment
    )
    assert process.stderr == ""
    assert [line.strip() for line in process.stdout.splitlines()] == list(expected_modes.values())


def test_disabled_wandb_logs_nothing(wandb_environment, tmp_path):
    options = {"cwd": tmp_path, "env": wandb_environment}
    subprocess.run([sys.executable, "-m", "wandb", "disabled"], check=True, **options)
    overrides = "model=frequency logger=wandb trainer.progress=false hydra.run.dir=run"
    assert "Saved in" in run_script("train.py", *overrides.split(), **options).stdout
    assert not list(tmp_path.rglob("*.wandb"))
