"""Fixtures that run a test on every kernel backend that the machine supports."""

import pytest
import torch

from tercet.kernels import gpu, jit

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
GPU_BACKENDS = [pytest.param(backend, marks=needs_gpu) for backend in ("cuda", "cuda-torch")]


@pytest.fixture(params=["numba", "torch", *GPU_BACKENDS])
def device(request, monkeypatch):
    monkeypatch.setattr(jit, "ENABLED", request.param == "numba")
    monkeypatch.setattr(gpu, "ENABLED", gpu.ENABLED and request.param == "cuda")
    return torch.device("cuda" if request.param.startswith("cuda") else "cpu")


@pytest.fixture
def on_device(device):
    """Make `device` the default device of new tensors."""
    with device:
        yield
