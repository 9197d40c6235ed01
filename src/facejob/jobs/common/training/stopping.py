"""SIGTERM means: save now."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def saving_on_sigterm(save: Callable[[], None], anyone: Callable[[bool], bool] = bool) -> Iterator[Callable[[], None]]:
    """Yield a function to call between steps. After a SIGTERM, it calls `save` and exits with 143.

    `anyone` asks a whole team, whose processes must stop after the same step.
    """
    requested = False

    def request(*_: object) -> None:
        nonlocal requested
        requested = True

    def stop_if_requested() -> None:
        if anyone(requested):
            save()
            print("Stopped on request. Continue with --resume.", flush=True)
            sys.exit(128 + signal.SIGTERM)

    previous = signal.signal(signal.SIGTERM, request)
    try:
        yield stop_if_requested
        stop_if_requested()
    finally:
        signal.signal(signal.SIGTERM, previous)
