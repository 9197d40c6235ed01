"""Sending a host something after its launch."""

from contextlib import suppress

from facejob.base.errors import FacejobError
from facejob.records.letter import Letter
from facejob.runner.client import within
from facejob.runner.runs.run import Run
from facejob.store.channel import post
from facejob.store.layout import box_key
from facejob.store.retry import ServiceError


def can_send(run: Run) -> bool:
    return run.ours and run.client.ledger.has_channel(run.lease.lease_id)


def send(run: Run, letter: Letter) -> None:
    """To the host of the run's lease."""
    if not can_send(run):
        raise FacejobError(f"only the machine that started run {run.id} has the key to its host.")
    with run.client.ledger.channel(run.lease.lease_id) as channel:
        channel.seen = post(run.lease_records.store, channel, letter)


def drop_letters(run: Run) -> None:
    """Once the host is gone. They are sealed, so no harm is done if they stay."""
    if can_send(run):
        with run.client.ledger.channel(run.lease.lease_id) as channel:
            keys = [box_key(channel.lease_id, number + 1) for number in range(channel.seen)]
        with suppress(ServiceError):
            within(3, "", lambda: run.lease_records.store.delete(keys) if keys else None)
