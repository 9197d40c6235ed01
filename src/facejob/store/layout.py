"""Where a run's records lie in a store. No other module spells these keys."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TypeVar

from facejob.errors import CorruptError
from facejob.records.base import RUN_ID_PATTERN, Record
from facejob.records.hosts import Hosts, Publications
from facejob.records.manifest import MANIFEST_PATTERN, Manifest
from facejob.records.progress import Heartbeat, Result
from facejob.records.spec import Control, Spec
from facejob.records.sweep import Sweep
from facejob.store.protocol import Store

R = TypeVar("R", bound=Record)

CODE = "code.tar"
AGENT = "agent.zip"
NAMES: dict[type[Record], str] = {
    Spec: "spec.json",
    Control: "control.json",
    Hosts: "hosts.json",
    Publications: "published.json",
    Heartbeat: "heartbeat.json",
    Result: "result.json",
    Sweep: "sweep.json",
}
CLIENT_ONLY = (NAMES[Spec], NAMES[Control], NAMES[Hosts], NAMES[Publications], CODE, AGENT)
"""What a host's credentials may not write."""
DATA_FOLDERS = ("files/", "packs/")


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

    def manifest_names(self) -> list[str]:
        names = (item.key.removeprefix(self.prefix) for item in self.store.list(f"{self.prefix}manifests/"))
        return [name for name in names if re.fullmatch(MANIFEST_PATTERN, name)]

    def commit(self, manifest: Manifest) -> str:
        """The name holds the manifest's SHA-256, so that a changed one is noticed."""
        data = manifest.to_bytes()
        name = f"manifests/{manifest.sequence:08}-{hashlib.sha256(data).hexdigest()}.json"
        self.store.put(self.prefix + name, data)
        return name

    def named_manifest(self, name: str) -> Manifest:
        key = self.prefix + name
        for _ in range(3):  # Bytes can also be damaged on their way here.
            data = self.store.find(key)
            if data is not None and name.endswith(f"-{hashlib.sha256(data).hexdigest()}.json"):
                return Manifest.parse(data, key)
        raise CorruptError(f"{key} in {self.store.url} is missing or was changed.")

    def latest_manifest(self) -> Manifest | None:
        """The newest may be on its way in, and older ones on their way out."""
        for _ in range(5):
            names = self.manifest_names()
            if not names:
                return None
            for name in reversed(names):
                with suppress(CorruptError):
                    return self.named_manifest(name)
        return self.named_manifest(names[-1])

    def manifest(self) -> Manifest | None:
        result = self.read(Result)
        return self.named_manifest(result.manifest) if result else self.latest_manifest()


def run_prefix(run_id: str) -> str:
    return f"runs/{run_id}/"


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
