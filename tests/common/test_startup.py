import subprocess
import sys

import pytest

LIBRARY_PROGRAM = """
import gc, sys, tercet
tercet.train, tercet.load
assert gc.isenabled() and not gc.get_freeze_count()
assert sys.get_lazy_imports() == "normal" and sys.get_lazy_imports_filter() is None
assert not {"torchmetrics.functional", "transformers"} & sys.modules.keys()

import torch
from torchmetrics.retrieval import RetrievalMRR
from torchmetrics import Accuracy, Metric
from tercet.evaluation.task import Task
assert issubclass(Task, Metric) and issubclass(RetrievalMRR, Metric)
print(float(Accuracy("binary")(torch.tensor([1, 0, 1, 1]), torch.tensor([1, 1, 1, 1]))))
"""
COMMAND_PROGRAM = """
import gc, sys, torch
from tercet.common.startup import optimize_imports
torch.cuda.device_count = lambda: {gpu_count}
with optimize_imports():
    import tercet.pipeline.train
assert gc.isenabled() and gc.get_freeze_count()
print("triton" in sys.modules)
import triton
"""


def run_python(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)


def test_torchmetrics_submodules_load_on_first_use():
    process = run_python(LIBRARY_PROGRAM)
    assert (process.stdout, process.stderr) == ("0.75\n", "")


@pytest.mark.parametrize("gpu_count", [0, 1])
def test_frozen_imports_exit_without_warnings_or_leak_reports(gpu_count):
    pytest.importorskip("triton")
    process = run_python(COMMAND_PROGRAM.format(gpu_count=gpu_count))
    assert (process.stdout, process.stderr) == (f"{gpu_count > 0}\n", "")
