"""Choosing among offers, and what a run can cost."""

from collections.abc import Sequence
from dataclasses import dataclass

from facejob.base.errors import FacejobError
from facejob.base.parallel import in_order
from facejob.base.units import GIB, duration, usd
from facejob.providers.protocol import Need
from facejob.records.hosts import Offer
from facejob.records.spec import Spec
from facejob.runner.client import Client, within

MOST_BOOTS = 3
"""Hosts that one run may pay for before it gives up."""
MOST_OFFERS = 8
_DEAREST_STAND_IN = 1.5
_LEAST_SECONDS = 60
_IMAGE_GB = 3


def live_offers(
    client: Client, providers: Sequence[str], need: Need, seconds: float = 45
) -> tuple[list[Offer], list[str]]:
    """The offers that fit, and what went wrong with providers that gave none."""

    def ask(name: str) -> list[Offer] | str:
        try:
            return within(seconds, name, lambda: client.provider(name).offers(need))
        except FacejobError as error:
            return str(error)

    answers = list(in_order(ask, providers, 4))
    offers = [offer for answer in answers if isinstance(answer, list) for offer in answer if need.gpu.fits(offer)]
    return offers, [answer for answer in answers if isinstance(answer, str)]


def expected_usd(offer: Offer, run_seconds: float, input_bytes: int = 0) -> float:
    traffic = offer.usd_per_gb_moved * (_IMAGE_GB + input_bytes / GIB)
    return offer.usd_per_hour * (offer.boot_seconds + run_seconds + 30) / 3600 + traffic


def affordable(offer: Offer, spec: Spec, spent: float = 0) -> bool:
    least = offer.boot_seconds + spec.reserved_seconds + _LEAST_SECONDS
    return spec.max_cost is None or offer.usd_per_hour * least / 3600 <= spec.max_cost - spent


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

    @property
    def max_usd_per_hour(self) -> float:
        return max(offer.usd_per_hour for offer in self.offers)


def make_quote(offers: Sequence[Offer], spec: Spec, boot_limit: float, expected_minutes: float | None) -> Quote:
    assert spec.timeout
    seconds = min(60 * expected_minutes, spec.timeout) if expected_minutes else spec.timeout
    moved = sum(given.size for given in spec.inputs)
    ranked = sorted(offers, key=lambda offer: expected_usd(offer, seconds, moved))
    if not (fitting := [offer for offer in ranked if affordable(offer, spec)]):
        least = ranked[0].usd_per_hour * (ranked[0].boot_seconds + spec.reserved_seconds + _LEAST_SECONDS) / 3600
        raise FacejobError(
            f"--max-cost {spec.max_cost} leaves no time to train at {usd(ranked[0].usd_per_hour)} an hour: "
            f"{duration(spec.reserved_seconds)} are reserved for saving. Allow at least {usd(least + 0.005)}, "
            "or shorten --hold."
        )
    chosen = [o for o in fitting if o.usd_per_hour <= _DEAREST_STAND_IN * fitting[0].usd_per_hour][:MOST_OFFERS]
    phases = {
        "boot": boot_limit * min(len(chosen), MOST_BOOTS),
        "timeout": spec.timeout,
        "save": spec.reserved_seconds - spec.hold,
        "hold": spec.hold,
    }
    worst = max(offer.usd_per_hour for offer in chosen) * sum(phases.values()) / 3600 * (spec.retries + 1)
    limit = spec.max_cost or worst
    return Quote(
        chosen,
        min(expected_usd(chosen[0], seconds, moved), limit),
        seconds,
        min(worst, limit),
        phases,
        spec.retries + 1,
    )
