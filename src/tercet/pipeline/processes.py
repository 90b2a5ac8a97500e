"""Runs a job in a group of new processes on this machine."""

import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from tercet.common.errors import TercetError

_SOCKET_PATH_MAX_BYTES = 108  # including the terminator


@dataclass(frozen=True)
class _GroupSettings:
    """What the parent process passes to every rank."""

    world_size: int
    device_type: str
    thread_count: int
    directory: Path  # holds the pickled job, the group's store and the ranks' error messages
    environment: dict[str, str]
    ignored_signals: list[signal.Signals]


def run_in_processes(job: Callable[[], None], world_size: int, device_type: str) -> None:
    """Run `job` in each rank of a `torch.distributed` group. If one fails, all are killed."""
    handled_signals = _get_handled_signals()
    context: Any = multiprocessing.get_context("spawn")
    if _can_use_fork_server(handled_signals):  # it imports the libraries once for all jobs
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["tercet.pipeline.train"])
    thread_count = max(1, torch.get_num_threads() // world_size)
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        # As a process argument, torch would pickle the job's tensors into shared memory.
        (directory / "job").write_bytes(pickle.dumps(job))
        settings = _GroupSettings(
            world_size, device_type, thread_count, directory, dict(os.environ), handled_signals
        )
        processes = [
            context.Process(target=_run_rank, args=(rank, settings)) for rank in range(world_size)
        ]
        running_processes: dict[Any, Any] = {}  # by sentinel
        try:
            for process in processes:
                process.start()
                running_processes[process.sentinel] = process
            while running_processes:
                exited_process = running_processes.pop(wait(list(running_processes))[0])
                exited_process.join()
                if exited_process.exitcode:
                    exit_codes = [process.exitcode for process in processes]
                    raise _build_failure_error(exit_codes, directory)
        finally:
            for process in running_processes.values():
                process.kill()
                process.join()


def _can_use_fork_server(handled_signals: list[signal.Signals]) -> bool:
    if sys.platform != "linux" or torch.cuda.is_available():  # CUDA does not survive a fork
        return False
    if signal.SIGUSR2 in handled_signals:  # under submitit: a preemption would kill the server
        return False
    socket_path = os.fsencode(tempfile.gettempdir()) + b"/pymp-12345678/sock-123456789012"
    return len(socket_path) < _SOCKET_PATH_MAX_BYTES


def _get_handled_signals() -> list[signal.Signals]:
    """Return the signals that this process handles for the whole job, which the ranks ignore.

    A terminal or a scheduler signals every process. A rank that died of the signal would fail the
    job before, for example, submitit's handler could requeue it.
    """
    names = ("SIGTERM", "SIGUSR1", "SIGUSR2")
    signals = [signal.Signals[name] for name in names if hasattr(signal, name)]
    handled_signals = [number for number in signals if signal.getsignal(number) != signal.SIG_DFL]
    return [signal.SIGINT, *handled_signals]


def select_backend(device_type: str) -> str:
    """NCCL for CUDA where PyTorch includes it, which excludes Windows; otherwise gloo."""
    return "nccl" if device_type == "cuda" and dist.is_nccl_available() else "gloo"


def _build_failure_error(exit_codes: list[int | None], directory: Path) -> TercetError:
    """Report a killed rank or else the earliest error. Later ones are lost connections."""
    for rank, exit_code in enumerate(exit_codes):
        if exit_code and exit_code < 0:
            return TercetError(f"Process {rank} was killed by signal {-exit_code}.")
    error_paths = sorted(directory.glob("error-*"), key=lambda path: path.stat().st_mtime_ns)
    if not error_paths:
        return TercetError(f"A process was stopped; the exit codes by rank are {exit_codes}.")
    return TercetError(error_paths[0].read_text("utf-8"))


def _run_rank(rank: int, settings: _GroupSettings) -> None:
    for signal_number in settings.ignored_signals:
        signal.signal(signal_number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _set_rank_environment(rank, settings)
    torch.set_num_threads(settings.thread_count)
    try:
        if settings.device_type == "cuda":
            torch.cuda.set_device(rank)
        # A FileStore needs no free port, for which concurrent jobs would race. A file:// URL
        # would fail, because PyTorch does not decode its percent escapes.
        store = dist.FileStore(str(settings.directory / "store"), settings.world_size)
        backend = select_backend(settings.device_type)
        dist.init_process_group(backend, store=store, world_size=settings.world_size, rank=rank)
        job = pickle.loads((settings.directory / "job").read_bytes())
        job()
    except Exception as error:
        message = str(error)
        if not isinstance(error, TercetError):
            message = f"Process {rank} failed: {error!r}\n\n{traceback.format_exc()}"
        temporary_path = settings.directory / f"writing-{rank}"
        temporary_path.write_text(message, "utf-8")
        temporary_path.rename(settings.directory / f"error-{rank}")
        os._exit(1)  # a normal exit could block on the other ranks
    dist.destroy_process_group()


def _set_rank_environment(rank: int, settings: _GroupSettings) -> None:
    """Set the parent's current environment, which a fork server lacks, and torchrun's variables."""
    os.environ.clear()
    os.environ.update(settings.environment)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(settings.world_size))
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0")  # Lightning reads them
    if sys.platform == "linux":
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")


def _exit_with_parent() -> None:
    """Exit when the parent does, because its lock on the output directory is then released."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
