"""Which providers can do what --keep and --spot ask."""

from facejob.base.errors import FacejobError
from facejob.base.units import parse_duration
from facejob.providers.registry import PROVIDERS, traits_of
from facejob.runner.plan.request import RunRequest


def able_providers(providers: list[str], request: RunRequest) -> list[str]:
    keeps = bool(request.keep and parse_duration(request.keep, "--keep"))
    if keeps and request.spot:
        raise FacejobError("a spot host may be outbid while it waits, so --spot and --keep don't go together.")
    if keeps and request.nodes > 1:
        raise FacejobError("--keep keeps one host, so it doesn't go with --nodes.")
    for flag, asked, trait in ("--keep", keeps, "serves_many_runs"), ("--spot", request.spot, "takes_bids"):
        able = [name for name in providers if not asked or getattr(traits_of(name), trait)]
        if not able:
            known = [
                name + (kind.address or "") for name, kind in PROVIDERS.all().items() if getattr(kind.traits, trait)
            ]
            raise FacejobError(f"{flag} doesn't work on {' or '.join(providers)}. Add --on {' or '.join(known)}.")
        providers = able
    return providers
