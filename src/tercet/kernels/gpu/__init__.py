"""Triton kernels for CUDA tensors. None synchronizes with the GPU, and all are deterministic.

The modules are imported lazily, as Triton comes only with PyTorch's CUDA builds for Linux.
"""

import os
import sysconfig
from importlib.machinery import PathFinder
from pathlib import Path
from shutil import which

import torch
from torch import Tensor

lazy from tercet.kernels.gpu import convolution, distance, keys, losses, ranks, rows

__all__ = [
    "ENABLED",
    "convolution",
    "distance",
    "keys",
    "losses",
    "ranks",
    "rows",
    "supports_tensor",
]


def can_build_launchers() -> bool:
    """Whether the C compiler and the `Python.h` with which Triton builds its launchers exist."""
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    scheme = sysconfig.get_default_scheme().replace("posix_local", "posix_prefix")  # as Triton does
    header = Path(sysconfig.get_path("include", scheme), "Python.h")
    return any(map(which, compilers)) and header.is_file()


# If False, CUDA tensors use the PyTorch implementations.
ENABLED = PathFinder.find_spec("triton") is not None and can_build_launchers()
if ENABLED:
    # Triton 3.9's default. It warns if the variable is unset, as 3.10 changes the default.
    os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")


def supports_tensor(tensor: Tensor) -> bool:
    return (
        tensor.is_cuda
        and ENABLED
        and tensor.dtype != torch.float64
        and tensor.device.index == torch.cuda.current_device()
    )
