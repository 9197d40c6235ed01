"""Finding offers, and telling which of them a run can afford."""

import math
from collections.abc import Sequence

from facejob.base.errors import FacejobError, NoHostError
from facejob.base.parallel import in_order
from facejob.base.units import GIB
from facejob.providers.gpus import GpuRequest
from facejob.providers.protocol import Need
from facejob.providers.registry import key_of, traits_of
from facejob.records.hosts import Offer
from facejob.records.spec import Spec
from facejob.runner.client import Client, within

MOST_BOOTS = 3
"""Hosts that one run may pay for before it gives up."""
MOST_OFFERS = 8
WORKING_DISK_GB = 20
_IMAGE_GB = 3
_TIME_TO_RECOVER = 86400
"""An offer must outlast the run by this, since a host that has reached its end can't be started again."""


def disk_for(spec: Spec, inherited_bytes: int = 0) -> int:
    """Inputs may be unpacked and cached. The image's own space is added by each provider."""
    inputs = (sum(given.size for given in spec.inputs) + inherited_bytes) / GIB
    needed = 3 * inputs + spec.working_disk_gb
    if spec.disk_gb and spec.disk_gb < inputs + spec.working_disk_gb:
        what = "the inputs and the job's own files" if spec.working_disk_gb else "the inputs alone"
        raise FacejobError(f"--disk {spec.disk_gb} is less than {what}. Give at least {math.ceil(needed)}.")
    return spec.disk_gb or WORKING_DISK_GB + math.ceil(needed)


def need_of(spec: Spec) -> Need:
    gpu, environment = GpuRequest.parse(spec.gpu or "cheap"), spec.environment
    capabilities = gpu.capabilities(environment.cuda, environment.constraints)
    seconds = (spec.timeout or 0) + spec.reserved_seconds + spec.keep + _TIME_TO_RECOVER
    return Need(gpu, disk_for(spec), environment.cuda, capabilities, seconds, spec.spot)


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
    offers = [offer for answer in answers if isinstance(answer, list) for offer in answer if need.is_met_by(offer)]
    return offers, [answer for answer in answers if isinstance(answer, str)]


def expected_usd(offer: Offer, run_seconds: float, input_bytes: int = 0) -> float:
    traffic = offer.usd_per_gb_moved * (_IMAGE_GB + input_bytes / GIB)
    return offer.usd_per_hour * (offer.boot_seconds + run_seconds + 30) / 3600 + traffic


def offers_within_quote(client: Client, spec: Spec, providers: list[str]) -> list[Offer]:
    """Offers go stale, so each later host is chosen afresh, at no more than the confirmed rate."""
    if not traits_of(spec.provider).rents:
        return [Offer(provider=spec.provider)]
    offers, failures = live_offers(client, [name for name in providers if key_of(name)], need_of(spec))
    if fitting := [offer for offer in offers if offer.usd_per_hour <= (spec.max_usd_per_hour or 0)]:
        return sorted(fitting, key=lambda offer: expected_usd(offer, spec.timeout or 0))[:MOST_OFFERS]
    raise NoHostError(" ".join(["there is no offer at or below the confirmed quote now.", *failures]))
