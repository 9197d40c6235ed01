"""The one place where failed requests are tried again."""

import math
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from facejob.base.errors import FacejobError

T = TypeVar("T")


class ServiceError(FacejobError):
    """A store or a provider failed, and asking again won't help."""


class TransientError(ServiceError):
    """Worth another try."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.sent_at: float | None = None
        """Of a request that is not repeated, and may have worked."""


class GaveUp(ServiceError):
    """It kept failing for as long as we could wait."""


class RetryBudget:
    """How long one request may keep failing. It can be changed while requests wait."""

    def __init__(self, seconds: float = 20) -> None:
        self.on_failure: Callable[[TransientError], None] = lambda _: None
        self._changed = threading.Event()
        self.reset(seconds)

    def reset(self, seconds: float, deadline: float = math.inf) -> None:
        """Count from now. After `deadline` (wall time) no request is made at all."""
        self._seconds, self._since, self._deadline = seconds, time.monotonic(), deadline
        self.waited = 0.0
        """The longest that a request has spent failing."""
        changed, self._changed = self._changed, threading.Event()
        changed.set()

    @contextmanager
    def only(self, seconds: float) -> Iterator[None]:
        """For checks that a person is waiting on."""
        before = self._seconds, self._deadline
        self.reset(seconds)
        try:
            yield
        finally:
            self.reset(*before)

    def call(self, request: Callable[[], T]) -> T:
        """What it raises is never a TransientError, so calls can be nested without multiplying the wait."""
        try:
            return self._attempt(request)
        except TransientError as error:
            return self._retry(request, error)

    def _attempt(self, request: Callable[[], T]) -> T:
        if time.time() > self._deadline:
            raise GaveUp("the time that the quote left for saving has run out.")
        return request()

    def _retry(self, request: Callable[[], T], failure: TransientError) -> T:
        first_failure, ceiling = time.monotonic(), 0.05
        while True:
            failing = time.monotonic() - max(first_failure, self._since)
            self.waited = max(self.waited, failing)
            if failing >= self._seconds:
                raise GaveUp(str(failure))
            self.on_failure(failure)
            pause = max(random.uniform(0, ceiling), failure.retry_after)
            self._changed.wait(min(pause, self._seconds - failing))
            ceiling = min(2 * ceiling, 5)
            try:
                return self._attempt(request)
            except TransientError as error:
                failure = error
