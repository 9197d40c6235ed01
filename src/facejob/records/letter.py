"""What a host is sent after its launch. It holds secrets, so it is stored only in a sealed box."""

from pydantic import Field

from facejob.records.base import Record, RunId
from facejob.records.launch import Access, Launch


class Letter(Record):
    runs: list[Launch] = Field([], repr=False)
    """For a shared host to work through. Each has its whole spec, and so the hash of its code."""
    give_up: list[RunId] = []
    """Runs that are wanted elsewhere, unless they have begun."""

    run_id: RunId | None = None
    """The run that the fields below are for. None means all."""
    stores: list[Access] = []
    """Renewed credentials, in the order of the launch's stores."""
    input_access: dict[str, Access] = {}
    channel_access: Access | None = None
