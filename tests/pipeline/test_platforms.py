"""Multi-process runs in unusual environments. GPUs are mocked."""

import os
import signal
import tempfile

import pytest
import torch
import torch.distributed as dist
from pytorch_lightning import Callback

from tercet.common.errors import TercetError
from tercet.config.composition import compose_config
from tercet.config.settings import RunSettings, TrainerSettings
from tercet.pipeline.initialization import build_model
from tercet.pipeline.processes import run_in_processes, select_backend
from tercet.pipeline.sigterm_guard import SigtermHandlerGuard
from tercet.pipeline.tasks import build_data_module
from tercet.pipeline.trainer import build_trainer, silence_lightning
from tercet.training.distributed import RowExchangeStrategy
from tests.support import make_random_graph


def reduce_ranks():
    total = torch.tensor(dist.get_rank() + 1)
    dist.all_reduce(total)
    assert total == 3


def test_ranks_connect_in_temporary_directory_with_special_characters(tmp_path, monkeypatch):
    directory = tmp_path / "São Paulo #1? 100%"
    directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    run_in_processes(reduce_ranks, 2, "cpu")


@pytest.mark.parametrize(("has_nccl", "expected"), [(True, "nccl"), (False, "gloo")])
def test_cuda_backend_is_nccl_only_if_available(has_nccl, expected, monkeypatch):
    monkeypatch.setattr(dist, "is_nccl_available", lambda: has_nccl)
    assert (select_backend("cuda"), select_backend("cpu")) == (expected, "gloo")
    assert RowExchangeStrategy().process_group_backend == (None if has_nccl else "gloo")


def test_memory_check_reads_gpu_of_each_rank(monkeypatch):
    monkeypatch.setattr(TrainerSettings, "device_type", "cuda")
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda index=0: ([2**40, 0][index], 2**40))
    settings = RunSettings.parse(compose_config(["model.dim=8", "trainer.devices=2"]))
    with pytest.raises(TercetError, match=r"0\.0 GB is free"):
        build_model(make_random_graph(), settings, ranks_all=True)
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("LOCAL_RANK", "0")
    build_model(make_random_graph(), settings, ranks_all=True)
    monkeypatch.setenv("LOCAL_RANK", "1")
    with pytest.raises(TercetError, match=r"0\.0 GB is free"):
        build_model(make_random_graph(), settings, ranks_all=True)


@pytest.fixture
def received_signals():
    """Installs a handler that, like submitit's, lets the process continue after SIGTERM."""
    received = []
    previous_handler = signal.signal(
        signal.SIGTERM, lambda signal_number, _: received.append(signal_number)
    )
    yield received
    signal.signal(signal.SIGTERM, previous_handler)


def raise_sigterm_and_reduce():
    os.kill(os.getpid(), signal.SIGTERM)
    reduce_ranks()


def test_ranks_ignore_sigterm_that_parent_handles(received_signals):
    run_in_processes(raise_sigterm_and_reduce, 2, "cpu")


class SigtermSender(Callback):
    def on_train_epoch_start(self, trainer, model):
        signal.raise_signal(signal.SIGTERM)


def test_guard_keeps_lightning_from_stopping_on_handled_sigterm(received_signals):
    overrides = ["model.dim=8", "trainer.max_epochs=2", "trainer.accelerator=cpu"]
    settings, graph = RunSettings.parse(compose_config(overrides)), make_random_graph()
    with silence_lightning():
        trainer = build_trainer(settings.trainer, [SigtermHandlerGuard(), SigtermSender()])
        model = build_model(graph, settings, ranks_all=True)
        trainer.fit(model, datamodule=build_data_module(graph, settings))
    assert (trainer.current_epoch, received_signals) == (2, [signal.SIGTERM] * 2)
