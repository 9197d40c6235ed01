"""This machine's record of its orders, runs and leases. A host is entered before it is asked for."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import model_validator

from facejob.base.portable import lock
from facejob.records.base import Record, RunId
from facejob.records.hosts import Hosts, Lease
from facejob.records.launch import Channel
from facejob.records.order import Order
from facejob.records.spec import Spec
from facejob.store.backends.folder import FolderStore
from facejob.store.channel import new_key
from facejob.store.layout import index_name

R = TypeVar("R", bound=Record)


class LedgerEntry(Record):
    """Unlike the store's copies, no host can have changed it."""

    spec: Spec
    lease_id: RunId
    order_id: str | None = None
    staging_store: str | None = None
    none_found: bool = False
    recovered_to: list[str] = []
    """Stores that `recover` was pointed at."""
    hosts: Hosts | None = None
    """Format 1 kept the lease here, as a store still does."""

    @model_validator(mode="before")
    @classmethod
    def _with_its_lease_inside(cls, fields: Any) -> Any:
        if not isinstance(fields, dict) or "lease_id" in fields or "hosts" not in fields:
            return fields
        spec, hosts = Spec.model_validate(fields.get("spec")), Hosts.model_validate(fields["hosts"])
        own = {"none_found": hosts.none_found, "recovered_to": hosts.recovered_to}
        return {**fields, **own, "lease_id": hosts.lease_id or spec.run_id}


class Ledger:
    def __init__(self, home: Path) -> None:
        self._root = home / "ledger"
        self._files = FolderStore(self._root)

    def save(self, entry: LedgerEntry, lease: Lease) -> None:
        with self._saving(lease):
            self._put(f"runs/{entry.spec.run_id}.json", entry.model_copy(update={"hosts": None}).to_bytes())
            (self._root / "index").mkdir(exist_ok=True)
            (self._root / "index" / index_name(entry.spec)).touch()

    def save_lease(self, lease: Lease) -> None:
        with self._saving(lease):
            pass

    @contextmanager
    def _saving(self, lease: Lease) -> Iterator[None]:
        """Its mark as open is the first thing written, and the last one removed."""
        marker, is_open = f"open/{lease.lease_id}", lease.teardown != "confirmed"
        if is_open:
            self._put(marker, b"")
        self._put(f"leases/{lease.lease_id}.json", lease.to_bytes())
        yield
        if not is_open:
            self._files.delete([marker])

    def read(self, run_id: str) -> LedgerEntry | None:
        return self._get(LedgerEntry, f"runs/{run_id}.json")

    def lease(self, lease_id: str) -> Lease | None:
        return self._get(Lease, f"leases/{lease_id}.json")

    def lease_of(self, entry: LedgerEntry) -> Lease:
        return self.lease(entry.lease_id) or (entry.hosts or Hosts()).lease_of(entry.spec.run_id)

    def entry_on(self, lease: Lease) -> LedgerEntry | None:
        """Its latest run that has not been removed, or moved to another."""
        entries = map(self.read, reversed(lease.run_ids))
        return next((entry for entry in entries if entry and entry.lease_id == lease.lease_id), None)

    def remove(self, entry: LedgerEntry) -> None:
        """A lease goes with the last of its runs."""
        run_id, lease = entry.spec.run_id, self.lease_of(entry)
        self._files.delete([f"index/{index_name(entry.spec)}", f"runs/{run_id}.json", f"orders/{run_id}.json"])
        self._files.delete([f"drivers/{run_id}.log"])
        if not self.entry_on(lease):
            self._files.delete([f"open/{lease.lease_id}", f"leases/{lease.lease_id}.json", f"keys/{lease.lease_id}"])

    @contextmanager
    def channel(self, lease_id: str) -> Iterator[Channel]:
        """Our end, made on first use. Only one command has it at a time, and its changes are kept."""
        with self.working_on(f"{lease_id}.channel"):
            data = self._files.find(f"keys/{lease_id}")
            channel = Channel.model_validate_json(data) if data else Channel(lease_id=lease_id, key=new_key())
            yield channel
            self._put(f"keys/{lease_id}", channel.model_dump_json().encode())

    def has_channel(self, lease_id: str) -> bool:
        return self._files.find(f"keys/{lease_id}") is not None

    def save_order(self, order: Order) -> None:
        self._files.delete([f"orders/{order.order_id}.cancelled"])
        self._put(f"orders/{order.order_id}.json", order.to_bytes())

    def order(self, order_id: str) -> Order | None:
        return self._get(Order, f"orders/{order_id}.json")

    def remove_order(self, order_id: str) -> None:
        self._files.delete([f"orders/{order_id}.json", f"orders/{order_id}.cancelled"])

    def cancel_order(self, order_id: str) -> None:
        """Whichever driver has it cancels its runs, and starts no more."""
        if self.order(order_id):
            self._put(f"orders/{order_id}.cancelled", b"")

    def is_cancelled(self, order_id: str) -> bool:
        return (self._root / f"orders/{order_id}.cancelled").exists()

    def driving(self, order_id: str, *, wait: bool = False) -> AbstractContextManager[bool]:
        """Only the driver that has this starts an order's runs, and publishes them."""
        return self.working_on(f"{order_id}.order", wait=wait)

    def taking_turns(self, lease_id: str) -> AbstractContextManager[bool]:
        """Taken before a shared lease's own lock, and only briefly."""
        return self.working_on(f"{lease_id}.turn")

    def driver_log(self, order_id: str) -> Path:
        (self._root / "drivers").mkdir(0o700, parents=True, exist_ok=True)
        return self._root / "drivers" / f"{order_id}.log"

    def leave_answer(self, order_id: str, answer: bytes) -> None:
        """For the machine that sent the order. An empty one says that it is still to come."""
        self._put(f"drivers/{order_id}.answer", answer)

    def answer(self, order_id: str) -> bytes | None:
        return self._files.find(f"drivers/{order_id}.answer")

    def _put(self, key: str, data: bytes) -> None:
        if self._files.find(key) != data:
            self._root.mkdir(0o700, parents=True, exist_ok=True)
            self._files.put(key, data)

    def _get(self, kind: type[R], key: str) -> R | None:
        data = self._files.find(key)
        return None if data is None else kind.parse(data, f"{self._root}/{key}")

    def newest_first(self) -> list[str]:
        """Index names, as a store has them."""
        return self._names("index")

    def open_entries(self) -> list[LedgerEntry]:
        """The latest run of each lease whose host is not known to be gone."""
        leases = ((name, self.lease(name)) for name in self._names("open"))
        return [entry for name, lease in leases if (entry := self.entry_on(lease) if lease else self.read(name))]

    def _names(self, folder: str) -> list[str]:
        with suppress(FileNotFoundError):
            return sorted(name for name in os.listdir(self._root / folder) if not name.startswith("."))
        return []

    @contextmanager
    def working_on(self, name: str, *, wait: bool = True) -> Iterator[bool]:
        """While one command starts or recovers a run, others leave it alone. False if one has it."""
        path = self._root / "locks" / name
        self._root.mkdir(0o700, parents=True, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        while True:
            with path.open("w") as file:
                if not lock(file, wait=wait):
                    yield False
                    return
                if os.fstat(file.fileno()).st_nlink:  # Otherwise its last holder has just removed it.
                    try:
                        yield True
                    finally:
                        with suppress(PermissionError):  # Windows removes no open file.
                            path.unlink()
                    return
