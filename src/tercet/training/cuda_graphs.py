"""Training steps as CUDA graphs: a small step takes far longer to launch than to run."""

import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from tercet.training.batches import Batch

_INPUT_FIELDS = ("anchors", "relations", "answers", "query_keys", "negatives", "weights")


@dataclass
class _Capture:
    batch: Batch  # the static input tensors of the graph
    synchronizes: bool = False  # whether the step waits for the GPU, which prevents a capture
    graph: torch.cuda.CUDAGraph | None = None
    loss: Tensor | None = None
    constants: Hashable = None


class CudaGraphRunner:
    """Calls `take_step` on the first batch of each side and shape, and replays it on later ones."""

    def __init__(self, take_step: Callable[[Batch], Tensor]) -> None:
        self.take_step, self.captures = take_step, dict[Hashable, _Capture]()
        self.stream, self.memory_pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()

    def run_step(self, batch: Batch, constants: Hashable) -> Tensor:
        """`constants` are the Python values that the step reads. A change causes a new capture."""
        key = batch.side, batch.anchors.shape, batch.negatives.shape, batch.known_keys.data_ptr()
        if (capture := self.captures.get(key)) is None:
            copies = {name: getattr(batch, name).clone() for name in _INPUT_FIELDS}
            self.captures[key] = capture = _Capture(replace(batch, **copies))
            return self._run_first_step(capture)
        if capture.synchronizes:
            return self.take_step(batch)
        for name in _INPUT_FIELDS:
            getattr(capture.batch, name).copy_(getattr(batch, name))
        if capture.graph is None or capture.constants != constants:
            capture.graph, capture.loss = self._capture_step(capture.batch)
            capture.constants = constants
        assert capture.loss is not None
        capture.graph.replay()
        return capture.loss.clone()

    def _run_first_step(self, capture: _Capture) -> Tensor:
        """An eager step, in which kernels compile and libraries initialize for the stream."""
        previous_mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True) as records, self._use_capture_stream():
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                loss = self.take_step(capture.batch)
            finally:
                torch.cuda.set_sync_debug_mode(previous_mode)
        capture.synchronizes = any("called a synchronizing" in str(r.message) for r in records)
        return loss.clone()

    def _capture_step(self, batch: Batch) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        # `torch.cuda.graph` would also synchronize and empty the allocator's cache.
        graph = torch.cuda.CUDAGraph()
        with self._use_capture_stream():
            graph.capture_begin(self.memory_pool, capture_error_mode="thread_local")
            try:
                loss = self.take_step(batch)
            finally:
                graph.capture_end()
        return graph, loss

    @contextmanager
    def _use_capture_stream(self) -> Iterator[None]:
        """The streams wait for each other, because a capture resets the random state."""
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            yield
        torch.cuda.current_stream().wait_stream(self.stream)
