"""Ranking offers, and what a run can cost."""

from collections.abc import Sequence
from dataclasses import dataclass

from facejob.base.errors import FacejobError
from facejob.base.units import usd
from facejob.records.hosts import Offer
from facejob.records.spec import Spec
from facejob.runner.hosts.offers import MOST_BOOTS, MOST_OFFERS, expected_usd
from facejob.runner.hosts.provisioning.allowance import affordable, job_seconds, least_cap

_DEAREST_STAND_IN = 1.5


@dataclass(frozen=True)
class Quote:
    offers: list[Offer]
    """To be tried in this order."""
    expected_usd: float
    expected_seconds: float
    worst_case_usd: float
    worst_case_seconds: dict[str, float]
    """Of one try, by phase."""
    tries: int
    max_run_seconds: float
    """How long the job itself may run on the first offer: its timeout, or what --max-cost leaves of that."""

    @property
    def max_usd_per_hour(self) -> float:
        return max(offer.usd_per_hour for offer in self.offers)


def make_quote(offers: Sequence[Offer], spec: Spec, boot_limit: float, expected_minutes: float | None) -> Quote:
    assert spec.timeout
    seconds = min(60 * expected_minutes, spec.timeout) if expected_minutes else spec.timeout
    moved = sum(given.size for given in spec.inputs)
    ranked = sorted(offers, key=lambda offer: expected_usd(offer, seconds, moved))
    if not (fitting := [offer for offer in ranked if affordable(offer, spec, 0, boot_limit)]):
        raise FacejobError(
            f"--max-cost {spec.max_cost} leaves no time to train at {usd(ranked[0].usd_per_hour)} an hour, after "
            f"booting{', --keep' * bool(spec.keep)} and saving. "
            f"Allow at least {usd(least_cap(ranked[0], spec, boot_limit))}."
        )
    chosen = [o for o in fitting if o.usd_per_hour <= _DEAREST_STAND_IN * fitting[0].usd_per_hour][:MOST_OFFERS]
    kept = {"keep": spec.keep} if spec.keep else {}
    phases = {
        "boot": boot_limit * min(len(chosen), MOST_BOOTS),
        "timeout": spec.timeout,
        "save": spec.reserved_seconds - spec.hold,
        "hold": spec.hold,
        **kept,
    }
    worst = max(offer.usd_per_hour for offer in chosen) * sum(phases.values()) / 3600 * (spec.retries + 1)
    limit, longest = spec.max_cost or worst, job_seconds(chosen[0], spec, 0, boot_limit)
    if longest < spec.timeout:
        boot = min(chosen[0].boot_seconds, boot_limit)
        save = limit / chosen[0].usd_per_hour * 3600 - boot - longest - spec.keep
        phases = {"boot": boot, "job": longest, "save": save, **kept}
    seconds = min(seconds, longest)
    return Quote(
        offers=chosen,
        expected_usd=min(expected_usd(chosen[0], seconds + spec.keep, moved), limit),
        expected_seconds=seconds,
        worst_case_usd=min(worst, limit),
        worst_case_seconds=phases,
        tries=spec.retries + 1,
        max_run_seconds=longest,
    )
