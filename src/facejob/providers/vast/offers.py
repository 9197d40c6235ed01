"""Searching Vast.ai's offers. An account may fetch 20,000 rows a day, so the server does the filtering."""

from typing import Any

from facejob.providers.gpus import capability_of, family_of
from facejob.providers.protocol import Need
from facejob.providers.vast import replies
from facejob.records.hosts import Offer
from facejob.store.http import JsonApi, readable

IMAGE_DISK_GB = 15
_IMAGE_GB = 3
_ROWS, _ROWS_WHEN_BROWSING = 24, 256
_BID_ABOVE_FLOOR = 1.15
_NAMES = {
    "t4": ["Tesla T4"],
    "v100": ["Tesla V100"],
    "a10": ["A10", "A10g"],
    "a100": ["A100 PCIE", "A100 SXM4", "A100 SXM", "A100X"],
    "h100": ["H100 PCIE", "H100 SXM", "H100 NVL"],
    "h200": ["H200", "H200 NVL"],
    "rtx6000ada": ["RTX 6000Ada"],
    "rtxpro6000": ["RTX PRO 6000", "RTX PRO 6000 WS", "RTX PRO 6000 S"],
    **{family: [f"RTX {family.upper()}"] for family in ("a4000", "a4500", "a5000", "a6000")},
}


def find_offers(api: JsonApi, provider: str, need: Need) -> list[Offer]:
    on_demand = [_offer(provider, need, ask) for ask in _search(api, need, "ondemand")]
    if not need.spot:
        return on_demand
    bids = []
    for ask in _search(api, need, "bid"):
        if ask.min_bid:
            offer, bid = _offer(provider, need, ask), round(ask.min_bid * _BID_ABOVE_FLOOR + 0.0005, 3)
            offer.spot, offer.bid_usd_per_hour, offer.usd_per_hour = True, bid, bid + offer.parked_usd_per_day / 24
            offer.on_demand_usd_per_hour = min((o.usd_per_hour for o in on_demand if o.gpu == offer.gpu), default=None)
            bids.append(offer)
    return bids


def _search(api: JsonApi, need: Need, kind: str) -> list[replies.Ask]:
    disk, family = need.disk_gb + IMAGE_DISK_GB, need.gpu.family
    search = {
        "type": kind,
        "order": [["dph_total", "asc"], ["reliability2", "desc"]],
        "allocated_storage": disk,
        **{name: {"eq": True} for name in ("verified", "datacenter", "rentable")},
        "direct_port_count": {"gte": 1},
        "cpu_arch": {"eq": "amd64"},
        "num_gpus": {"in": [need.gpu.count]},
        "gpu_ram": {"gte": int(need.gpu.least_memory_gb * 1024)},
        "compute_cap": {"gte": need.capabilities.start, "lt": need.capabilities.stop},
        "cuda_max_good": {"gte": float(need.cuda)},
        "duration": {"gte": int(need.seconds)},
        "disk_space": {"gte": disk},
        "reliability2": {"gte": 0.98},
        "inet_down": {"gte": 200},
        "inet_up": {"gte": 100},
        # Traffic is billed outside the hourly price, so it is kept small.
        **{name: {"lte": 0.02} for name in ("inet_up_cost", "inet_down_cost")},
    }

    def rows(limit: int, **more: Any) -> list[replies.Ask]:
        found = api.ask(replies.Asks, "POST", "/v0/bundles/", {**search, **more, "limit": limit}).offers
        return list(readable(replies.Ask, found))

    if not family:
        return rows(_ROWS_WHEN_BROWSING if need.is_browsing else _ROWS)
    # Its docs write names both with spaces and with underscores. A name that we don't know is found without one.
    names = _NAMES.get(family, [family.upper().replace("RTX", "RTX ")])
    spelled = sorted({*names, *(name.replace(" ", "_") for name in names)})
    return rows(_ROWS, gpu_name={"in": spelled}) or rows(_ROWS_WHEN_BROWSING)


def _offer(provider: str, need: Need, ask: replies.Ask) -> Offer:
    return Offer(
        provider=provider,
        id=str(ask.id),
        gpu=family_of(ask.gpu_name),
        gpu_count=ask.num_gpus,
        gpu_memory_gb=round(ask.gpu_ram / 1024),
        compute_capability=ask.compute_cap or capability_of(ask.gpu_name),
        usd_per_hour=ask.dph_total,
        parked_usd_per_day=ask.storage_cost * (need.disk_gb + IMAGE_DISK_GB) / 30,
        usd_per_gb_moved=max(ask.inet_up_cost, ask.inet_down_cost),
        usd_per_gb_in_and_out=(ask.inet_down_cost, ask.inet_up_cost),
        ends_at=ask.end_date,
        boot_seconds=90 + _IMAGE_GB * 8000 / max(ask.inet_down, 1),
    )
