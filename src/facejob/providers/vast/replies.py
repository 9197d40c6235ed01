"""The parts of Vast.ai's replies that we use."""

from typing import Annotated, Any

from pydantic import BeforeValidator, NonNegativeFloat, PositiveFloat

from facejob.records.base import Model


class Ask(Model):
    id: int
    gpu_name: str
    num_gpus: int
    gpu_ram: float
    dph_total: PositiveFloat
    storage_cost: NonNegativeFloat
    inet_up_cost: NonNegativeFloat
    inet_down_cost: NonNegativeFloat
    inet_down: float = 200
    compute_cap: int | None = None
    end_date: float | None = None
    min_bid: PositiveFloat | None = None


class Asks(Model):
    offers: Annotated[list[Any], BeforeValidator(lambda rows: [rows] if isinstance(rows, dict) else rows)]


class LogLink(Model):
    result_url: str


class Outcome(Model):
    success: bool = False
    msg: str | None = None
    new_contract: int | None = None


class Instance(Model):
    id: int | None = None
    label: str | None = None
    actual_status: str | None = None
    intended_status: str | None = None
    status_msg: str | None = None
    is_bid: bool | None = None


class InstanceAccess(Model):
    public_ipaddr: str | None = None
    ports: dict[str, list[dict[str, str | int]] | None] | list[int] | None = None
    """By `22/tcp`, as Docker has them."""


class OneInstanceAccess(Model):
    instances: InstanceAccess | None = None


class OneInstance(Model):
    instances: Instance | None = None


class Instances(Model):
    instances: list[Instance]
    next_token: str | None = None


class Charge(Model):
    amount: float
    source: str | None = None


class Charges(Model):
    results: list[Charge]
