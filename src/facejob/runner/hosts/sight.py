"""Asking after a rented host while a store that is down holds a command up, so that its receipt still knows when the
bill stopped."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from facejob.base.errors import FacejobError
from facejob.base.threads import in_background
from facejob.runner.runs.run import Run, Sightings


@contextmanager
def keeping_sight_of_host(run: Run) -> Iterator[None]:
    over = threading.Event()

    def ask_when_overdue(pace: float) -> None:
        while not over.wait(pace / 2):
            if time.time() - run.sightings.asked_at > 1.5 * pace and run.lease.teardown == "pending":
                with suppress(FacejobError):
                    run.find_host()
            if run.ours and _is_news(run, run.sightings):
                with suppress(FacejobError):
                    _tell_the_ledger(run)

    if run.traits.rents and (provider := run.provider):
        in_background(lambda: ask_when_overdue(provider.pace))
    try:
        yield
    finally:
        over.set()


def _tell_the_ledger(run: Run) -> None:
    """Another command may be the one to write the receipt. `run` itself is in the hands of another thread."""
    ledger = run.client.ledger
    with ledger.working_on(run.lease.lease_id, wait=False) as free:
        if free and (entry := ledger.read(run.id)):
            remember_stop(Run.from_ledger(run.client, entry), run.sightings)


def remember_stop(run: Run, seen: Sightings) -> None:
    """The caller holds the lease's lock."""
    if (attempt := run.lease.attempt) and _is_news(run, seen):
        attempt.seen_billing_at = max(seen.billing_at, attempt.seen_billing_at or 0)
        attempt.seen_stopped_at = seen.stopped_at
        run.save(share=False)


def _is_news(run: Run, seen: Sightings) -> bool:
    attempt = run.lease.attempt
    is_open = attempt and run.traits.rents and not attempt.ended_at and not attempt.is_parked
    return bool(attempt and is_open and seen.stopped_at > seen.billing_at > attempt.seen_stopped_at)
