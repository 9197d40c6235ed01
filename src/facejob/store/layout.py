"""Where a run's records lie in a store. No other module spells these keys."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TypeVar

from facejob.base.errors import CorruptError
from facejob.base.parallel import in_order
from facejob.records.base import RUN_ID_PATTERN, Record
from facejob.records.hosts import Hosts, Publications
from facejob.records.manifest import NUMBERED_PATTERN, Change, Manifest, with_changes
from facejob.records.progress import Heartbeat, Rendezvous, Result
from facejob.records.sharing import HostReport
from facejob.records.spec import RunControl, Spec
from facejob.records.sweep import Sweep
from facejob.store.protocol import Store

R = TypeVar("R", bound=Record)
M = TypeVar("M", bound=Manifest)

CODE = "code.tar"
SKETCHES = "sketches.json"
SUMMARIES = "summaries.json"
AGENT = "agent.zip"
AGENT_LIBRARIES = "agent/"
NAMES: dict[type[Record], str] = {
    Spec: "spec.json",
    RunControl: "control.json",
    Hosts: "hosts.json",
    Publications: "published.json",
    Heartbeat: "heartbeat.json",
    Rendezvous: "rendezvous.json",
    Result: "result.json",
    Sweep: "sweep.json",
    HostReport: "report.json",
}
CLIENT_ONLY = (NAMES[Spec], NAMES[RunControl], NAMES[Hosts], NAMES[Publications], CODE, AGENT)
"""What a host's credentials may not write."""
DATA_FOLDERS = ("files/", "packs/", "pieces/")
MANIFESTS, CHANGES = "manifests/", "changes/"
SMALL_MANIFEST = 64
"""A manifest with no more entries than this is followed by a full one, never by changes."""
_HEIRS = "heirs/"


class Records:
    """The records under one prefix."""

    def __init__(self, store: Store, prefix: str = "") -> None:
        self.store, self.prefix = store, prefix

    def read(self, kind: type[R]) -> R | None:
        key = self.prefix + NAMES[kind]
        data = self.store.find(key)
        return None if data is None else kind.parse(data, f"{key} in {self.store.url}")

    def write(self, record: Record) -> None:
        self.store.put(self.prefix + NAMES[type(record)], record.to_bytes())

    def manifest_names(self, folder: str = MANIFESTS) -> list[str]:
        names = (item.key.removeprefix(self.prefix) for item in self.store.list(self.prefix + folder))
        return [name for name in names if re.fullmatch(folder + NUMBERED_PATTERN, name)]

    def commit(self, manifest: Manifest) -> str:
        """The name holds the manifest's SHA-256, so that a changed one is noticed."""
        data, folder = manifest.to_bytes(), CHANGES if isinstance(manifest, Change) else MANIFESTS
        name = f"{folder}{manifest.sequence:08}-{hashlib.sha256(data).hexdigest()}.json"
        self.store.put(self.prefix + name, data)
        return name

    def named_manifest(self, name: str) -> Manifest:
        return self._checked(Manifest, name)

    def _checked(self, kind: type[M], name: str) -> M:
        key = self.prefix + name
        for _ in range(3):  # Bytes can also be damaged on their way here.
            data = self.store.find(key)
            if data is not None and name.endswith(f"-{hashlib.sha256(data).hexdigest()}.json"):
                return kind.parse(data, key)
        raise CorruptError(f"{key} in {self.store.url} is missing or was changed.")

    def latest_manifest(self) -> Manifest | None:
        """The newest may be on its way in, and older ones on their way out."""
        for _ in range(5):
            names = self.manifest_names()
            if not names:
                return None
            for name in reversed(names):
                with suppress(CorruptError):
                    return self._brought_up_to_date(name)
        return self._brought_up_to_date(names[-1])

    def _brought_up_to_date(self, name: str) -> Manifest:
        manifest = self.named_manifest(name)
        if manifest.format == 1 or manifest.weight <= SMALL_MANIFEST:
            return manifest
        names = [change for change in self.manifest_names(CHANGES) if sequence_of(change) > manifest.sequence]
        changes: list[Change] = []
        with suppress(CorruptError):
            for change in in_order(lambda change: self._checked(Change, change), names, 16):
                if change.sequence != manifest.sequence + len(changes) + 1:
                    break
                changes.append(change)
        # A manifest is deleted before its changes, so if it is still there, none of them was missed.
        if len(changes) < len(names) - 1 or name not in self.manifest_names():
            raise CorruptError(f"the changes to {self.prefix}{name} in {self.store.url} are missing or were changed.")
        try:
            return with_changes(manifest, changes)
        except (KeyError, ValueError):
            raise CorruptError(f"the changes to {self.prefix}{name} in {self.store.url} don't fit it.") from None

    def add_input_version(self, digest: str, change: Change) -> None:
        """How a later version of an uploaded input differs from the first."""
        self.store.put(f"{self.prefix}versions/{digest}.json", change.to_bytes())

    def input_version(self, digest: str) -> Change | None:
        data = self.store.find(key := f"{self.prefix}versions/{digest}.json")
        return None if data is None else Change.parse(data, f"{key} in {self.store.url}")

    def add_heir(self, run_id: str) -> None:
        """That run refers to files under this prefix."""
        self.store.put(f"{self.prefix}{_HEIRS}{run_id}", b"")

    def heirs(self) -> list[str]:
        names = (item.key.rpartition("/")[2] for item in self.store.list(self.prefix + _HEIRS))
        return [name for name in names if re.fullmatch(RUN_ID_PATTERN, name)]

    def manifest(self) -> Manifest | None:
        result = None
        with suppress(CorruptError):
            result = self.read(Result)
        return self.named_manifest(result.manifest) if result else self.latest_manifest()


def sequence_of(name: str) -> int:
    """Of a manifest or a change."""
    return int(name.partition("/")[2].partition("-")[0])


def run_prefix(run_id: str) -> str:
    return f"runs/{run_id}/"


def lease_prefix(lease_id: str) -> str:
    return f"leases/{lease_id}/"


def lease_records(store: Store, lease_id: str) -> Records:
    return Records(store, lease_prefix(lease_id))


def box_key(lease_id: str, number: int) -> str:
    return f"{lease_prefix(lease_id)}boxes/{number:08}"


def input_prefix(digest: str) -> str:
    return f"inputs/{digest}/"


def run_records(store: Store, run_id: str) -> Records:
    return Records(store, run_prefix(run_id))


def index_name(spec: Spec) -> str:
    """Stores list in ascending order only, so time is counted backwards."""
    return f"{10**13 - int(spec.created_at * 1000):013}-{spec.run_id}"


def index_key(spec: Spec) -> str:
    return f"index/{index_name(spec)}"


def newest_first(store: Store) -> Iterator[str]:
    """Index names, which end in their run's id."""
    names = (item.key.removeprefix("index/") for item in store.list("index/"))
    return (name for name in names if re.fullmatch(f"[0-9]{{13}}-{RUN_ID_PATTERN}", name))


def run_ids_starting(store: Store, start: str) -> Iterator[str]:
    after = ""
    while item := next(store.list(f"runs/{start}", after), None):
        run_id = item.key.split("/")[1]
        after = f"runs/{run_id}0"  # The character that follows the slash.
        if re.fullmatch(RUN_ID_PATTERN, run_id):
            yield run_id


def sweep_records(store: Store, sweep_id: str) -> Records:
    return Records(store, f"sweeps/{sweep_id}/")
