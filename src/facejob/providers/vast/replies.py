"""The parts of Vast.ai's replies that we use."""

from facejob.records.base import Model


class Ask(Model):
    id: int
    gpu_name: str
    num_gpus: int
    gpu_ram: float
    dph_total: float
    storage_cost: float
    inet_up_cost: float
    inet_down_cost: float
    inet_down: float


class Asks(Model):
    offers: list[Ask]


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
