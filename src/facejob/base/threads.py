"""Threads that never keep the process alive."""

import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


def in_background(work: Callable[[], T]) -> Future[T]:
    future = Future[T]()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def supervised(doing: str, work: Callable[[], T], report: Callable[[str], None], over: threading.Event) -> Future[T]:
    """After a failure, `report` is told and the work starts again. A failure once `over` is set is the result."""

    def keep_trying() -> T:
        pause = 0.1
        while True:
            try:
                return work()
            except Exception as error:
                if over.is_set():
                    raise
                with suppress(Exception):
                    report(f"{doing} failed ({_describe(error)}), and is tried again")
                over.wait(pause := min(2 * pause, 10))

    return in_background(keep_trying)


def _describe(error: Exception) -> str:
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {place.name}, line {place.lineno}: {error}"
