"""The Numba decorators for all of Tercet's CPU kernels, and calling a kernel on tensors."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numba
import torch
from llvmlite import ir
from numpy import ndarray
from torch import Tensor

from tercet.kernels.compile_cache import create_decorator

# If False, CPU tensors use the PyTorch implementations. Tests clear it.
ENABLED = True

# Sums may be reordered so that they vectorize; NaN and infinity keep their semantics.
_OPTIONS = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}

# A helper that LLVM does not inline is optimized twice, and a process that has just compiled it
# then rounds differently from one that loads it from the cache.
serial = create_decorator(forceinline=True, **_OPTIONS)
# For a helper that allocates nothing. Reference counting can cost more than its arithmetic.
serial_without_refcount = create_decorator(forceinline=True, _nrt=False, **_OPTIONS)
inline = create_decorator(inline="always", **_OPTIONS)
parallel = create_decorator(parallel=True, **_OPTIONS)
without_gil = create_decorator(nogil=True, **_OPTIONS)
prange: Callable[[int], range] = numba.prange

_thread_count = 0


def supports_tensor(tensor: Tensor) -> bool:
    return ENABLED and tensor.is_cpu and tensor.dtype != torch.float64


def call_kernel(kernel: Callable[..., Any], *arguments: Any) -> Any:
    """Run `kernel` with PyTorch's thread count. Tensors that it writes to must be contiguous."""
    global _thread_count
    if _thread_count != (thread_count := torch.get_num_threads()):
        numba.set_num_threads(min(thread_count, numba.config.NUMBA_NUM_THREADS))
        # Starting Numba's pool resets the thread count of the OpenMP runtime that both share.
        torch.set_num_threads(thread_count)
        _thread_count = thread_count
    return kernel(
        *[
            argument.contiguous().numpy(force=True) if isinstance(argument, Tensor) else argument
            for argument in arguments
        ]
    )


@inline
def prefetch_row(row: ndarray) -> None:
    """Prefetch the first 1 KB of a row of 4-byte items; the hardware prefetcher continues it."""
    for i in range(0, min(len(row), 256), 16):
        _prefetch_address(row.ctypes.data + 4 * i)


@numba.extending.intrinsic
def _prefetch_address(_: Any, address: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer_type, int32 = ir.IntType(8).as_pointer(), ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [pointer_type, int32, int32, int32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer_type], function_type)
        pointer = builder.inttoptr(arguments[0], pointer_type)
        for_writing, max_locality, data_cache = int32(1), int32(3), int32(1)
        builder.call(function, [pointer, for_writing, max_locality, data_cache])

    return numba.void(numba.intp), emit_ir


@numba.extending.intrinsic
def compute_tuple_dot_product(_: Any, left: Any, right: Any) -> Any:
    """The dot product of two tuples of floats.

    A loop would index them through a switch, which does not vectorize.
    """

    def emit_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = ([builder.extract_value(value, i) for value in arguments] for i in range(len(left)))
        return reduce(builder.fadd, [builder.fmul(*pair) for pair in pairs])

    return left.dtype(left, right), emit_ir
