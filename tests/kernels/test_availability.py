"""The optional oneDNN and Triton implementations, and their fallbacks."""

import subprocess
import sys
import sysconfig

import pytest
import torch

from tercet.kernels import gpu, onednn
from tercet.kernels.product import compute_dot_products


@pytest.fixture
def avx512_cpu(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    onednn.is_available.cache_clear()
    yield
    onednn.is_available.cache_clear()


def assert_dot_matches_matmul():
    queries = torch.randint(-3, 4, (1, 64, 32)).float().requires_grad_()
    candidates = torch.randint(-3, 4, (1, 2048, 32)).float().requires_grad_()
    grad_output = torch.randint(-3, 4, (1, 64, 2048)).float()
    actual, expected = (
        (scores, *torch.autograd.grad(scores, (queries, candidates), grad_output))
        for scores in (compute_dot_products(queries, candidates), queries @ candidates.mT)
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_dot_through_onednn_matches_matmul(avx512_cpu):
    assert onednn.is_available()
    assert_dot_matches_matmul()


@pytest.mark.parametrize(
    "operator",
    [
        lambda left, right: torch.ops.mkldnn.removed_operator(left, right),
        lambda left, right: torch.ops.mkldnn._linear_pointwise(left, right),
        lambda left, right: -left @ right.T,
    ],
    ids=["removed", "changed_signature", "changed_result"],
)
def test_dot_falls_back_if_private_operator_changes(operator, avx512_cpu, monkeypatch):
    monkeypatch.setattr(onednn, "_multiply_transposed", operator)
    assert not onednn.is_available()
    assert_dot_matches_matmul()


def test_triton_requires_compiler_and_python_header(tmp_path, monkeypatch):
    monkeypatch.setattr(sysconfig, "get_path", lambda name, scheme: str(tmp_path))
    monkeypatch.setenv("CC", sys.executable)
    assert not gpu.can_build_launchers()
    (tmp_path / "Python.h").touch()
    assert gpu.can_build_launchers()
    monkeypatch.setenv("CC", str(tmp_path / "missing-compiler"))
    assert not gpu.can_build_launchers()


@pytest.mark.skipif(not gpu.ENABLED, reason="needs Triton")
def test_triton_modules_load_on_first_use_without_warnings():
    program = """
import sys
from tercet.kernels import gpu
assert "triton" not in sys.modules
for name in ("ranks", "convolution", "distance", "keys", "losses", "rows"):
    assert getattr(gpu, name) is sys.modules[f"tercet.kernels.gpu.{name}"]
import triton
assert triton.knobs.language.fp_fusion_enabled(None)
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
