"""The Makefile's Python version check and docs build, each in a minimal copy of the project."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")


@pytest.mark.parametrize(
    ("has_venv", "message"), [(False, "PYTHON=python3.99"), (True, "Delete .venv")]
)
def test_make_rejects_python_below_minimum_version(has_venv, message, tmp_path):
    for name in ("Makefile", "pyproject.toml", "constraints.txt", ".python-version"):
        shutil.copy(ROOT / name, tmp_path)
    if has_venv:
        (tmp_path / ".venv/bin").mkdir(parents=True)
        (tmp_path / ".venv/bin/python").symlink_to(sys.executable)
    command = ["make", f"PYTHON={sys.executable}", "INSTALL=false"]
    subprocess.run([*command, "check-python"], cwd=tmp_path, check=True)
    (tmp_path / ".python-version").write_text("3.99\n")
    process = subprocess.run([*command, "run"], cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode != 0
    assert message in process.stderr
    assert (tmp_path / ".venv").exists() == has_venv


@pytest.mark.parametrize(
    ("link", "message"),
    [
        ("docs/runs.md#weights--biases", None),
        ("docs/missing.md", "missing.md"),
        ("docs/runs.md#missing-anchor", "#missing-anchor"),
        ("pyproject.toml", "pyproject.toml"),  # in the repository, but not on the site
    ],
)
def test_make_docs_fails_only_on_broken_link(link, message, tmp_path):
    for page in re.findall(r"\b[a-z][\w/-]*\.md", (ROOT / "mkdocs.yml").read_text()):
        (tmp_path / "docs" / page).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "docs" / page).write_text("# Weights & Biases\n")
    for name in ("Makefile", "mkdocs.yml", "docs/hooks.py", "pyproject.toml", ".python-version"):
        shutil.copy(ROOT / name, tmp_path / name)
    for name in ("README.md", "CONTRIBUTING.md", "CHANGELOG.md"):
        (tmp_path / name).write_text(f"[link]({link})\n")
    command = ["make", "docs", "--assume-old=.venv/.docs", f"BIN={Path(sys.executable).parent}"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (process.returncode == 0) == (message is None), process.stderr
    if message:
        assert message in process.stderr
    else:
        page = (tmp_path / "site/index.html").read_text("utf-8")
        assert 'href="runs.html#weights--biases"' in page
        assert not re.search(r"<(?:link|script|img)[^>]*(?:https?:)?//", page)
