"""Parallel work with bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def in_order(work: Callable[[Item], Outcome], items: Iterable[Item], workers: int) -> Iterator[Outcome]:
    """Like `map`, in threads. It takes no more items than it has workers for."""
    with ThreadPoolExecutor(workers) as pool:
        running: deque[Future[Outcome]] = deque()
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) >= workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
