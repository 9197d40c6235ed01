"""`runs rm`."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from facejob.base.errors import FacejobError
from facejob.base.parallel import in_order
from facejob.base.text import some
from facejob.runner.client import Client, within
from facejob.runner.drive import actions
from facejob.runner.history.query import Query
from facejob.runner.history.summary import Summary
from facejob.runner.plan.resume import HasHeir
from facejob.runner.runs.run import Run
from facejob.runner.tidy.choosing import Catalogs, Skipped, choose_runs
from facejob.store.retry import ServiceError


class Doomed(NamedTuple):
    run: Run
    summary: Summary | None
    size: int | None


@dataclass
class Removal:
    client: Client
    discard: bool = False
    force: bool = False
    """Also those that an ended run took as an input."""
    runs: list[Doomed] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._catalogs = Catalogs(self.client)

    def plan(self, typed: Sequence[str], query: Query) -> None:
        """If a run that was named can't go, none does. One that only matched a filter is passed over."""
        going: dict[str, Run] = {}
        for run in choose_runs(self.client, self._catalogs, typed, query):
            try:
                self._check(run, going)
                going[run.id] = run
            except FacejobError as error:
                if typed:
                    raise
                self.skipped.append(Skipped(run.id, str(error)))
        for run, size in zip(going.values(), in_order(_size, going.values(), 16), strict=True):
            self.runs.append(Doomed(run, self._catalogs.of(run.spec.store).find(run.id), size))

    def _check(self, run: Run, going: Collection[str]) -> None:
        try:
            actions.check_removable(run, discard=self.discard)
        except HasHeir as error:
            if not set(error.heirs).issubset(going):
                raise
        takers = [use.by for use in self._catalogs.takers(run) if use.by.run_id not in going]
        if waiting := [taker.run_id for taker in takers if taker.has_host and not taker.silent]:
            raise FacejobError(f"run {run.id} is an input of {some(waiting)}, which may still need it.")
        if takers and not self.force:
            raise FacejobError(
                f"run {run.id} is an input of {some(dict.fromkeys(taker.run_id for taker in takers))}, which could "
                "not be repeated without it. Remove them together, or add --force."
            )

    def carry_out(self) -> Iterator[str]:
        """Each id once its run is gone."""
        gone = []
        try:
            for run, _, _ in self.runs:
                actions.remove(run, discard=self.discard)
                gone.append(run.id)
                yield run.id
        finally:
            self._catalogs.forget(gone)


def _size(run: Run) -> int | None:
    def total() -> int:
        return sum(
            item.size for records in map(run.records, run.store_urls) for item in records.store.list(records.prefix)
        )

    with suppress(ServiceError):
        return within(10, "", total)
    return None
