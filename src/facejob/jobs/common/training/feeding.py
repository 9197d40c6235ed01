"""Keep the device supplied with batches from arrays that may lie on a disk."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor

from facejob.jobs.common.cpus import usable_cpus

Key = TypeVar("Key")
_MOST_READERS = 6
_QUEUED_ON_THE_GPU = 3


def prefetched(
    keys: Iterable[Key], read: Callable[[Key], Sequence[NDArray[Any]]], device: torch.device
) -> Iterator[list[Tensor]]:
    """What `read` gives for each key, in order and on the device. Threads read ahead, into pinned memory."""
    on_gpu, keys = device.type == "cuda", iter(keys)

    def load(key: Key) -> list[Tensor]:
        if not on_gpu:
            return [torch.from_numpy(array.copy()) for array in read(key)]
        with torch.cuda.device(device):
            return [_pinned(array) for array in read(key)]

    readers = min(usable_cpus(), _MOST_READERS) if on_gpu else 1
    copies: deque[torch.cuda.Event] = deque()
    with ThreadPoolExecutor(readers) as pool:
        coming = deque(pool.submit(load, key) for key in islice(keys, readers + 1))
        while coming:
            batch = [tensor.to(device, non_blocking=True) for tensor in coming.popleft().result()]
            coming.extend(pool.submit(load, key) for key in islice(keys, 1))
            if on_gpu:  # A host that ran far ahead would pin a batch for each step of its lead.
                copies.append(torch.cuda.current_stream().record_event())
                if len(copies) > _QUEUED_ON_THE_GPU:
                    copies.popleft().synchronize()
            yield batch


def _pinned(array: NDArray[Any]) -> Tensor:
    tensor = torch.empty(array.shape, dtype=getattr(torch, array.dtype.name), pin_memory=True)
    tensor.numpy()[...] = array
    return tensor
