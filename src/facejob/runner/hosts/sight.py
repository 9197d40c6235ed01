"""Asking after a rented host while a store that is down holds a command up, so that its receipt still knows when the
bill stopped."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from facejob.base.errors import FacejobError
from facejob.base.threads import in_background
from facejob.runner.runs.run import Run


@contextmanager
def keeping_sight_of_host(run: Run) -> Iterator[None]:
    over = threading.Event()

    def ask_when_overdue(pace: float) -> None:
        while not over.wait(pace / 2):
            if time.time() - run.sightings.asked_at > 1.5 * pace and run.lease.teardown == "pending":
                with suppress(FacejobError):
                    run.find_host()

    if run.traits.rents and (provider := run.provider):
        in_background(lambda: ask_when_overdue(provider.pace))
    try:
        yield
    finally:
        over.set()
