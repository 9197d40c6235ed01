"""The parts of RunPod's replies that we use."""

from typing import Any

from pydantic import ConfigDict, PositiveFloat
from pydantic.alias_generators import to_camel

from facejob.records.base import Model


class _Reply(Model):
    model_config = ConfigDict(alias_generator=to_camel, coerce_numbers_to_str=True)


class Price(_Reply):
    secure: PositiveFloat | None = None


class Gpu(_Reply):
    id: str
    memory: PositiveFloat
    price: Price
    secure: bool = True
    manufacturer: str = "NVIDIA"
    availability: str | None = None


class Catalog(_Reply):
    gpus: list[Any]


class Created(_Reply):
    id: str
    cost: float | None = None


class SshEndpoint(_Reply):
    host: str
    port: int


class Ssh(_Reply):
    direct: SshEndpoint | None = None


class PodAccess(_Reply):
    ssh: Ssh | None = None


class Pod(_Reply):
    id: str
    name: str | None = None
    status: str


class LogLine(_Reply):
    line: str


class GraphAnswer(_Reply):
    errors: list[Any] | None = None


class Pagination(_Reply):
    has_next_page: bool = False
    next_cursor: str | None = None


class Pods(_Reply):
    pods: list[Pod]
    pagination: Pagination | None = None


class RegistryEntry(_Reply):
    id: str
    name: str = ""


class Registries(_Reply):
    registries: list[RegistryEntry]


class Charge(_Reply):
    total_amount: float


class Billing(_Reply):
    records: list[Charge]
