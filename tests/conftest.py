import os

# Tests run in parallel, and never contact an outside service.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.update(WANDB_ERROR_REPORTING="false", WANDB_MODE="offline")

import pytest
from hypothesis import settings

import tercet
from tercet.kernels import compile_cache, jit
from tests.devices import device, on_device  # noqa: F401

# Each test session has a private TERCET_CACHE. Without this, its subprocesses would recompile
# every kernel.
os.environ["NUMBA_CACHE_DIR"] = str(compile_cache.get_root_directory().absolute())

settings.register_profile(
    "deterministic", max_examples=60, deadline=None, derandomize=True, database=None
)
settings.load_profile("deterministic")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["TERCET_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(params=["numba", "torch"])
def backend(request, monkeypatch):
    """Run a test with the Numba kernels, and again with their PyTorch implementations."""
    monkeypatch.setattr(jit, "ENABLED", request.param == "numba")


@pytest.fixture(scope="session")
def demo_run(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("demo")
    return tercet.train("demo", "complex", output=output_directory, trainer={"max_epochs": 15})
