"""A sweep. What has become of each cell is read from its runs."""

from typing import Annotated, Any

from pydantic import StringConstraints

from facejob.records.base import Record


class Sweep(Record):
    sweep_id: Annotated[str, StringConstraints(pattern="^[a-z2-7]{12}$")]
    job: str
    cells: list[dict[str, Any]]
    """The grid's values for each."""
