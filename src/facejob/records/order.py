"""What the user asked for, as the driver needs it. It stays in the ledger, and is never sent to a store."""

from typing import Any

from pydantic import Field

from facejob.records.base import Model, Record, RunId
from facejob.records.spec import Spec


class OrderedRun(Model):
    """What differs between the cells of a sweep."""

    run_id: RunId
    """Of its first try."""
    command: list[str]
    params: dict[str, Any]
    sample: bool
    outputs: list[str]

    @classmethod
    def of(cls, spec: Spec) -> "OrderedRun":
        return cls(**{name: getattr(spec, name) for name in cls.model_fields})


class Order(Record):
    order_id: str
    """A sweep's id, or that of a run's first try."""
    spec: Spec
    cells: list[OrderedRun]
    wanted: dict[int, int] = {}
    """The cells that are to be started, and how many tries each had when the order was placed."""
    providers: list[str]
    """Those that the confirmed quote covers."""
    typed_inputs: dict[str, str] = Field({}, repr=False)
    """A signed URL is only here, not in the spec."""
    notify: str | None = Field(None, repr=False)
    """A hook's URL is a secret too."""
    code: str | None = None
    """The code's tar in this machine's cache."""
    pushed: dict[str, Any] | None = None
    """The runtime, if its image went to a registry. A later driver then needs no Docker."""
    fresh: bool = False
    """It takes no host that an earlier run has kept."""
    max_parallel: int = 1
    total_limit: float | None = None
    worst_case_usd: float = 0
    """Of one cell."""

    def spec_of(self, cell: int) -> Spec:
        return self.spec.model_copy(update=dict(self.cells[cell]))
