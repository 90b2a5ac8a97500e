"""The installed package, used outside the checkout with a custom model and dataset."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT, get_demo_facts, write_tsv


def run_command(*command, **options):
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stderr
    return process.stdout


def install_package(requirement, target):
    """Return a function that runs the installed `tercet` with this environment's dependencies."""
    flags = "--no-deps", "--no-build-isolation", "--no-index"
    run_command(sys.executable, "-m", "pip", "install", *flags, "--target", target, requirement)
    options = {"cwd": target.parent, "env": os.environ | {"PYTHONPATH": str(target)}}
    program = "from tercet.common.paths import CONFIG_DIRECTORY as path; print(path)"
    config_directory = run_command(sys.executable, "-c", program, **options).strip()
    assert config_directory == str(target / "tercet/conf")
    return lambda *arguments: run_command(target / "bin/tercet", *arguments, **options)


@pytest.fixture
def source_directory(tmp_path):
    ignore_patterns = shutil.ignore_patterns(
        ".*", "outputs", "dist", "__pycache__", "tests", "docs"
    )
    return shutil.copytree(ROOT, tmp_path / "source", ignore=ignore_patterns)


def test_install_from_git_url(source_directory, tmp_path):
    author_options = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for command in (
        ["init"],
        ["add", "."],
        [*author_options, "commit", "--no-gpg-sign", "-m", "Test"],
    ):
        run_command("git", *command, cwd=source_directory)
    run_tercet = install_package(f"git+{source_directory.as_uri()}", tmp_path / "site")
    run_tercet("train", "model=ntn", "data=demo", "trainer.max_epochs=1", "hydra.run.dir=run")
    answers = run_tercet(
        "predict", "run/best.ckpt", "--relation", "lives_in", "--tail", "Oldport", "--json"
    )
    assert len(json.loads(answers)) == 10


def test_wheel_runs_commands_of_extension_guide(source_directory, tmp_path):
    run_command(
        sys.executable, "-m", "hatchling", "build", "--target", "wheel", cwd=source_directory
    )
    run_tercet = install_package(next(source_directory.glob("dist/*.whl")), tmp_path / "site")
    guide = (ROOT / "docs/extending.md").read_text("utf-8")
    for name, content in re.findall(r"```\w+\n# (\S+\.(?:py|yaml))\n(.*?)```", guide, re.S):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content, "utf-8")
    facts = get_demo_facts()
    write_tsv(tmp_path / "exports/edges.tsv", [(h, t, r) for h, r, t in facts])
    commands = re.findall(r"^tercet (.*)$", guide, re.M)
    *_, answers = (run_tercet(*command.split()) for command in commands)
    results = json.loads((tmp_path / "run/results.json").read_text())
    assert results["config"]["model"]["name"] == "simple"
    assert results["config"]["data"]["name"] == "mine"
    assert results["metrics"]["test/hits@10"] > 0.5
    assert len(answers.splitlines()) == 11
