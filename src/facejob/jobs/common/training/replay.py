"""Run a training step as one CUDA graph, so that the GPU doesn't wait for Python between its kernels."""

from collections import Counter
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

_EAGER_CALLS = 2


class Replayed:
    """Calls `step`, which takes tensors and leaves its results in tensors that it changes in place.

    On a GPU, the first calls with each shape run as they are, the next is recorded, and later ones replay it.
    So `step` may not read a value from the GPU, or depend on anything else that changes between calls.
    """

    def __init__(self, step: Callable[..., None]) -> None:
        self._step = step
        self._calls: Counter[tuple[torch.Size, ...]] = Counter()
        self._graphs: dict[tuple[torch.Size, ...], tuple[torch.cuda.CUDAGraph, list[Tensor]]] = {}

    def __call__(self, *tensors: Tensor) -> None:
        if not tensors[0].is_cuda:
            return self._step(*tensors)
        shapes = tuple(tensor.shape for tensor in tensors)
        self._calls[shapes] += 1
        if self._calls[shapes] <= _EAGER_CALLS:
            return self._warm_up(*tensors)
        if shapes not in self._graphs:
            graph, slots = self._graphs[shapes] = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in tensors]
            # Other threads go on pinning memory meanwhile.
            with torch.cuda.graph(graph, stream=_recording_stream(), capture_error_mode="thread_local"):
                self._step(*slots)
        graph, slots = self._graphs[shapes]
        for slot, tensor in zip(slots, tensors, strict=True):
            slot.copy_(tensor)
        return graph.replay()

    def _warm_up(self, *tensors: Tensor) -> None:
        """Libraries and the optimiser make their state on first use, which must precede the recording."""
        torch.cuda.synchronize()
        with torch.cuda.stream(_recording_stream()):
            self._step(*tensors)
        torch.cuda.synchronize()


@cache
def _recording_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()
