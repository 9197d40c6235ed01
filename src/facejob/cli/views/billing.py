"""The reminder of hosts that may be billing."""

import time

from facejob.base.units import usd
from facejob.cli.views.output import tell
from facejob.records.hosts import Attempt
from facejob.runner.client import Client


def mention_hosts(client: Client) -> None:
    for entry in client.ledger.open_entries():
        lease, run_id = client.ledger.lease_of(entry), entry.spec.run_id
        attempt = lease.attempt
        if not attempt or not attempt.offer.usd_per_hour or attempt.ended_at or lease.lease_id in client.seen_gone:
            continue
        offer = attempt.offer
        if lease.teardown == "parked":
            rate = f"its disk bills {usd(offer.parked_usd_per_day)} a day"
            by = time.strftime(" before %Y-%m-%d %H:%M UTC", time.gmtime(offer.ends_at)) if offer.ends_at else ""
            tell(f"run {run_id} is parked on {offer.provider}, and {rate}. Run `facejob recover {run_id}`{by}.")
        elif _is_unhealthy(attempt):
            rate = f"may be billing {usd(offer.usd_per_hour)} an hour"
            tell(f"run {run_id} has a host on {offer.provider} that {rate}. `facejob gc` checks.")


def _is_unhealthy(attempt: Attempt) -> bool:
    """A host that is booting in time, or is working inside its allowance, is what the user asked for."""
    if not attempt.allowance or attempt.lingers or attempt.failure:
        return True
    due = attempt.deadline if attempt.has_watchdog else attempt.allowance.started_at + attempt.allowance.boot_limit
    return time.time() > due
