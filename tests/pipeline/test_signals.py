"""A signal interrupts a blocked stage, and the run can then be resumed."""

import signal
import subprocess
import sys

import pytest

import tercet
from tests.support import ROOT, load_results, run_script

DATA = ROOT / "tests/stored/family.tsv"
OPTIONS = {"rules.effort": 0.01}
MODEL_OPTIONS = {"rule_only": {}, "hybrid": {"model.dim": 4, "trainer.max_epochs": 2}}
# Runs `tercet train`, with one function replaced by worker threads that never finish.
BLOCKING_PROGRAM = """
import pkgutil, signal, sys, threading
from tercet.cli.main import main
from tercet.kernels.threads import map_in_threads

def block_forever(job):
    print("blocked", flush=True)
    threading.Event().wait()

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores SIGINT
parent_name, _, name = sys.argv.pop(1).rpartition(".")
parent = pkgutil.resolve_name(parent_name)
setattr(parent, name, lambda *_: map_in_threads(block_forever, [0], "Blocking"))
main()
"""


@pytest.mark.parametrize(
    ("model", "blocked_function", "signal_number"),
    [
        ("rule_only", "tercet.rules.selection.mine_rules", signal.SIGTERM),
        ("rule_only", "tercet.evaluation.link.LinkPrediction.start_evaluation", signal.SIGINT),
        ("hybrid", "tercet.rules.selection.mine_rules", signal.SIGINT),
        ("hybrid", "tercet.models.hybrid.model.train_rerankers", signal.SIGTERM),
    ],
)
def test_signal_interrupts_blocked_stage_and_run_resumes(
    model, blocked_function, signal_number, tmp_path
):
    options, output_directory = OPTIONS | MODEL_OPTIONS[model], tmp_path / "run"
    overrides = [f"{key}={value}" for key, value in options.items()]
    overrides += [f"model={model}", "data=folder", f"data.path={DATA}"]
    command = [sys.executable, "-c", BLOCKING_PROGRAM, blocked_function, "train", *overrides]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, f"hydra.run.dir={output_directory}"], **pipes) as process:
        try:
            assert process.stdout.readline() == "blocked\n"
            process.send_signal(signal_number)
            stderr = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    checkpoint = output_directory / "last.ckpt"
    assert process.returncode == 128 + signal_number
    assert f"resume={checkpoint}" in stderr and "Traceback" not in stderr

    run_script("train.py", f"resume={checkpoint}", f"hydra.run.dir={output_directory}")
    uninterrupted_run = tercet.train(
        DATA, model, output=tmp_path / "uninterrupted", options=options
    )
    assert load_results(output_directory)["metrics"] == pytest.approx(uninterrupted_run.metrics)
