"""The cache of compiled kernels, on small source trees that are imported in subprocesses."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import tercet
from tercet.kernels import compile_cache, keys

PACKAGE_DIRECTORY = Path(tercet.__file__).parent
KERNEL_SOURCE = """
from tercet.kernels.compile_cache import create_decorator
from tercet.kernels.{module} import (
    Point,
    scale_value,
)

@create_decorator()
def scale_point(point):
    return scale_value(point.x)
"""
HELPER_SOURCE = """
from typing import NamedTuple
from tercet.kernels.compile_cache import create_decorator
from tercet.kernels import constants

class Point(NamedTuple):
    x: int

@create_decorator()
def scale_value(value):
    return value * constants.FACTOR
"""
PROGRAM = """
from tercet.kernels.example import Point, scale_point
print([scale_point(Point(5)), scale_point.stats.cache_hits.total()])
"""


@pytest.fixture
def kernel_directory(tmp_path):
    """A copy of Tercet with `compile_cache` and example kernels, which imports no PyTorch."""
    directory = tmp_path / "checkout/tercet/kernels"
    directory.mkdir(parents=True)
    shutil.copytree(PACKAGE_DIRECTORY / "common", directory.parent / "common")
    shutil.copy(compile_cache.__file__, directory)
    (directory.parent / "__init__.py").touch()
    (directory / "constants.py").write_text("FACTOR = 2\n")
    (directory / "helper.py").write_text(HELPER_SOURCE)
    (directory / "example.py").write_text(KERNEL_SOURCE.format(module="helper"))
    return directory


@pytest.fixture
def run_kernel(tmp_path, kernel_directory):
    """A function that returns the example kernel's result and its number of cache hits."""

    def run_program(checkout="checkout", **variables):
        environment = os.environ | {
            "PYTHONPATH": str(tmp_path / checkout),
            "TERCET_CACHE": str(tmp_path / "cache"),
            "NUMBA_CACHE_DIR": "",
        }
        command = [sys.executable, "-c", PROGRAM]
        output = subprocess.check_output(command, env=environment | variables, cwd=tmp_path)
        return tuple(json.loads(output))

    return run_program


def test_cache_is_shared_until_a_dependency_changes(run_kernel, kernel_directory, tmp_path):
    assert run_kernel() == (10, 0)
    assert list((tmp_path / "cache/numba").rglob("example.*.nbi"))

    shutil.copytree(tmp_path / "checkout", tmp_path / "copy")
    (tmp_path / "copy/tercet/kernels/unrelated.py").write_text("VALUE = 1\n")
    assert run_kernel("copy") == (10, 1)

    (kernel_directory / "constants.py").write_text("FACTOR = 30\n")
    assert run_kernel() == (150, 0)


def test_renaming_the_module_of_an_argument_type_recompiles(run_kernel, kernel_directory):
    assert run_kernel() == (10, 0)
    (kernel_directory / "helper.py").rename(kernel_directory / "geometry.py")
    (kernel_directory / "example.py").write_text(KERNEL_SOURCE.format(module="geometry"))
    assert run_kernel() == (10, 0)


def test_numba_cache_dir_takes_precedence(run_kernel, tmp_path):
    run_kernel(NUMBA_CACHE_DIR=str(tmp_path / "numba"))
    assert list((tmp_path / "numba").rglob("example.*.nbi"))
    assert not (tmp_path / "cache").exists()


def test_unwritable_cache_falls_back_to_pycache_then_to_no_cache(
    run_kernel, kernel_directory, tmp_path
):
    (tmp_path / "cache").touch()
    assert run_kernel() == (10, 0)
    assert list((kernel_directory / "__pycache__").glob("*/example.*.nbi"))
    shutil.rmtree(kernel_directory / "__pycache__")
    (kernel_directory / "__pycache__").touch()
    assert run_kernel() == (10, 0)


def test_other_numba_functions_keep_their_cache_directory():
    @numba.njit(cache=True)
    def get_zero():
        return 0

    assert Path(keys.find_lower_bound.stats.cache_path).name.startswith("tercet-kernels-keys-")
    assert not Path(get_zero.stats.cache_path).name.startswith("tercet-")


def test_no_other_module_calls_numba_decorators():
    pattern = re.compile(r"\bnjit\b|numba\.(jit|vectorize|guvectorize|cfunc)\b")
    files = [
        file for file in PACKAGE_DIRECTORY.rglob("*.py") if pattern.search(file.read_text("utf-8"))
    ]
    assert files == [Path(compile_cache.__file__)]
